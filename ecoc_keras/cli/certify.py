from typing import Any

import click

from ecoc_keras.cli import options


@click.command("certify")
@click.argument("run")
@options.examples("all")
@options.eps
@options.seed
@options.data_dir
@options.as_json
def command(run: str, as_json: bool, **settings: Any) -> None:
    """Prove RUN's predictions against every L-inf attack, by interval bounds."""
    from ecoc_keras.evaluation.certification import certify
    from ecoc_keras.report.table import describe

    record = certify(run, **settings).record
    lines = [f"Certified accuracy at eps {record['settings']['eps']:.3g}: {describe(record)}"]
    if record["by_error_correction"]:
        lines.append(
            f"{record['by_error_correction']:,} of the {record['proved']:,} proofs owe it to error correction: "
            "some bit may flip, and the class still wins."
        )
    elif not record["proved"]:
        lines.append("Interval bounds are loose unless a model is trained on them: see `train --recipe certified`.")
    options.emit(as_json, record, "\n".join(lines))
