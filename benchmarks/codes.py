"""The distances that each kind of code reaches, beside Plotkin's bound, and the time that the search takes."""

import time
from pathlib import Path

import click

from ecoc_keras import Code
from recording import record

SIZES = ((10, 8), (10, 16), (10, 64), (10, 256), (100, 7), (100, 16), (100, 32), (100, 64), (100, 128), (100, 256))


@click.command(help=__doc__)
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
def main(out: Path) -> None:
    rows = []
    for classes, bits in SIZES:
        codes = {"random": Code.random(classes, bits), "hadamard": Code.hadamard(classes, bits)}
        started = time.process_time()
        codes["optimised"] = Code.optimised(classes, bits)
        seconds = time.process_time() - started
        distances = {kind: [code.min_distance, code.min_column_distance] for kind, code in codes.items()}
        bound = codes["optimised"].plotkin_bound
        rows.append({"classes": classes, "bits": bits, **distances, "plotkin_bound": bound, "seconds": seconds})
    record("codes", {"seed": 0, "rows": rows}, out)


if __name__ == "__main__":
    main()
