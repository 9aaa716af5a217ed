from typing import Any

import click

from ecoc_keras.attacks.base import Perturbation
from ecoc_keras.cli import options
from ecoc_keras.cli.typed import Named, with_settings_of
from ecoc_keras.evaluation.measuring import attack
from ecoc_keras.progress import printable
from ecoc_keras.report.table import describe


@click.command("attack", cls=with_settings_of(Perturbation))
@click.argument("run")
@click.argument("name", metavar="ATTACK", type=Named(Perturbation))
@options.examples("2000; cw, bsa: 100; confident: 200")
@options.eps
@options.norm
@options.seed
@options.data_dir
@options.placement
@options.as_json
def command(run: str, name: str, norm: str, as_json: bool, **settings: Any) -> None:
    """Run one attack on RUN, by default with the paper's settings."""
    result, maker = attack(run, name, norm=None if norm == "linf" else norm, **settings), Perturbation.named(name)
    signs = maker.hidden_gradient_signs(result.record)
    lines = [
        f"{name}: {result.record['measure']} {describe(result.record)}",
        "Settings: " + ", ".join(f"{key} {value}" for key, value in result.settings.items()),
        *maker.details(result.record),
        *signs,
        f"Images: {result.arrays_path}",
    ]
    record = result.record | {"arrays": str(result.arrays_path.absolute()), "hidden_gradients": signs}
    options.emit(as_json, record, "\n".join(map(printable, lines)))
