from typing import Any

import click

from ecoc_keras.attacks.catalog import ATTACKS
from ecoc_keras.cli import options


@click.command("attack", epilog="\b\n" + "\n".join(f"{a.name:10} {a.description}" for a in ATTACKS.values()))
@click.argument("run")
@click.argument("name", metavar="ATTACK", type=click.Choice(list(ATTACKS), case_sensitive=False))
@options.examples("2000; cw, bsa: 100; confident: 200")
@options.eps
@options.norm
@click.option("--steps", type=options.COUNT, help="Iterations of each search.")
@click.option("--step-size", type=options.NUMBER, help="pgd: the step.")
@click.option("--learning-rate", type=options.NUMBER, help="cw, bsa: Adam's rate.")
@click.option("--search-steps", type=options.COUNT, help="cw, bsa: binary search steps.")
@click.option("--scale", type=options.NUMBER, help="bsa: the factor on the pixels.")
@click.option("--sigma", type=options.NUMBER, help="noise: the standard deviation.")
@click.option("--targets", type=options.COUNT, help="adaptive, confident: wrong codewords to aim at.")
@click.option("--restarts", type=click.IntRange(min=0), help="adaptive: further rounds where it came closest.")
@click.option("--queries", type=click.IntRange(min=0), help="adaptive: the Square attack's budget.")
@options.seed
@options.data_dir
@options.as_json
def command(run: str, name: str, norm: str, as_json: bool, **settings: Any) -> None:
    """Run one attack on RUN, by default with the paper's settings."""
    from ecoc_keras.evaluation.attacking import attack
    from ecoc_keras.evaluation.signs import hidden_gradient_signs
    from ecoc_keras.report.formats import printable
    from ecoc_keras.report.table import describe

    result = attack(run, name, norm=None if norm == "linf" else norm, **settings)
    record: dict[str, Any] = result.record | {"arrays": str(result.arrays_path.absolute())}
    lines = [f"{name}: {record['measure']} {describe(record)}"]
    lines.append("Settings: " + ", ".join(f"{key} {value}" for key, value in result.settings.items()))
    if record.get("median_l2") is not None:
        lines.append(f"Median L2 of the {record['successes']} successes: {record['median_l2']:.3f}")
    if name == "adaptive":
        record["hidden_gradients"] = hidden_gradient_signs(result)
        lines.append("Broken by: " + (", ".join(f"{k} {v}" for k, v in record["broken_by"].items()) or "nothing"))
        lines += record["hidden_gradients"]
    elif name in ("pgd", "cw", "bsa"):
        lines.append("One attack can overstate robustness. `ecoc-keras evaluate` gives the worst case.")
    options.emit(as_json, record, "\n".join([*lines, f"Images: {printable(str(result.arrays_path))}"]))
