"""The tables of "When to use a code", from the CSV that its experiment printed."""

import csv
from collections.abc import Callable
from itertools import groupby

from cells import grid, spread
from kept import ROOT

type Row = dict[str, str]
ROWS = ROOT / "results/when-to-use-a-code.csv"
# This run repeats another's weights to be attacked three times, so it doesn't count as a further seed.
_ATTACKED_THRICE = "mnist-tanh64-clipped"
_PROTECTED = "protect_first_layer=True"


def _rows() -> list[Row]:
    return list(csv.DictReader(ROWS.read_text(encoding="utf-8").splitlines()))


def _seeds_of_each(dataset: str, setting: Callable[[Row], tuple]) -> list[list[Row]]:
    """Return the rows of a data set in groups that have the same `setting`, and in its order."""
    rows = [row for row in _rows() if row["dataset"] == dataset and row["run"] != _ATTACKED_THRICE]
    return [list(seeds) for _, seeds in groupby(sorted(rows, key=setting), setting)]


def _flips(seeds: list[Row], column: str) -> str:
    """Return the number of flips that an attack needed. If it failed on some seed, that is only a lower limit."""
    has_failed = any(row[f"{column}_succeeded"] != "True" for row in seeds)
    return f"{'over ' if has_failed else ''}{spread(seeds, column, scale=1, digits=0)}"


def _faults(dataset: str, attacks: dict[str, str], rates: tuple[str, str]) -> str:
    """Return the table of faults for one data set. `attacks` has the CSV's column for each title."""
    body = [
        [
            seeds[0]["model"],
            "yes" if seeds[0]["weight_clipping"] else "no",
            len(seeds),
            spread(seeds, "benign", digits=2),
            *(_flips(seeds, column) for column in attacks.values()),
            *(spread(seeds, f"random-flips rate={rate}") for rate in rates),
        ]
        for seeds in _seeds_of_each(dataset, lambda row: (row["weight_clipping"], int(row["bits"])))
    ]
    random = (f"1 in {1 / float(rate):,.0f} bits flipped" for rate in rates)
    return grid(["Model", "Clipped", "Seeds", "Benign", *attacks, *random], body)


def mnist_faults() -> str:
    attacks = {"Flips to halve": "bit-flips goal=halve", "Stealthy flips": "bit-flips goal=stealthy"}
    return _faults("mnist", attacks, ("0.001", "0.01"))


def repeated_attack() -> str:
    """Return a sentence on how much the number of flips depends on which images the attacker holds."""
    [row] = (row for row in _rows() if row["run"] == _ATTACKED_THRICE)
    first, second, third = (row[f"bit-flips {each}"] for each in ("goal=halve", "seed=1", "seed=2"))
    return (
        "We attacked that clipped Tanh64 three times, and gave the attacker other training images each time. Halving "
        f"its accuracy took {first}, {second} and {third} flips."
    )


def cifar10_faults() -> str:
    attacks = {
        "Flips to halve": "bit-flips",
        "The same, first layer protected": f"bit-flips goal=halve {_PROTECTED}",
        "Stealthy, first layer protected": f"bit-flips goal=stealthy {_PROTECTED}",
    }
    return _faults("cifar10", attacks, ("0.0001", "0.001"))


def kinds_of_code() -> str:
    def setting(row: Row) -> tuple[bool, int, str, str]:
        """Return what the seeds of one model share. The softmax, which has no kind of code, is sorted first."""
        return bool(row["code_kind"]), int(row["bits"]), row["code_kind"], row["code_similar_classes"]

    body = [
        [
            seeds[0]["model"],
            ", ".join(filter(None, (seeds[0]["code_kind"], seeds[0]["code_similar_classes"]))),
            len(seeds),
            spread(seeds, "code_distance", scale=1, digits=0),
            spread(seeds, "benign"),
            spread(seeds, "benign_calibration_error"),
            spread(seeds, "auroc dataset=cifar10"),
        ]
        for seeds in _seeds_of_each("cifar100-sample", setting)
    ]
    return grid(["Model", "Code", "Seeds", "Distance", "Accuracy", "Calibration error", "AUROC"], body)


TABLES = (mnist_faults, repeated_attack, cifar10_faults, kinds_of_code)
