"""The paper's findings, each put to a stated test on the stored CIFAR-10 records."""

from functools import partial

from claims import (
    TANH_ENSEMBLES,
    Finding,
    Rows,
    benign_accuracy,
    clearly_above,
    confident_mistakes,
    decorrelated_bits,
    rows_of,
    span,
    verdicts,
)
from ecoc_keras.attacks.paper.noise import CONFIDENT
from kept import CIFAR10


def _against_softmax(rows: Rows, column: str) -> str:
    return f"{span(rows, TANH_ENSEMBLES, column)} for the tanh ensembles; Softmax {span(rows, ('Softmax',), column)}"


def above_softmax(claim: str, test: str, column: str, rows: Rows) -> Finding:
    """Return a finding that holds if every tanh ensemble clearly beats Softmax in this column."""
    return Finding(claim, test, _against_softmax(rows, column), clearly_above(rows, TANH_ENSEMBLES, "Softmax", column))


resist_pgd = partial(
    above_softmax,
    "Tanh ensembles withstand PGD better than a softmax",
    "Each tanh ensemble's PGD interval lies above Softmax's",
    "pgd",
)
random_input = partial(
    above_softmax,
    "Tanh ensembles are unsure of random images",
    "Each tanh ensemble's Rand interval lies above Softmax's",
    "random",
)


def robustness(rows: Rows) -> Finding:
    return Finding(
        "Tanh ensembles are more robust than a softmax",
        "Some tanh ensemble's interval of robust accuracy lies above Softmax's",
        f"Robust accuracy: {_against_softmax(rows, 'robust')}",
        any(clearly_above(rows, (model,), "Softmax", "robust") for model in TANH_ENSEMBLES),
    )


def adversarial_input(rows: Rows) -> Finding:
    sure = {model: confident_mistakes(rows[model], "pgd") for model in ("TanhEns16", "Softmax")}
    return Finding(
        "Tanh ensembles are unsure of adversarial examples",
        f"Under PGD, at most a quarter of TanhEns16's mistakes have a probability above {CONFIDENT}",
        "; ".join(f"{model} {each.mean():.0%} of {len(each):,} mistakes" for model, each in sure.items()),
        bool(sure["TanhEns16"].mean() <= 0.25),
    )


def cifar10_claims() -> str:
    findings = (benign_accuracy, resist_pgd, robustness, random_input, adversarial_input, decorrelated_bits)
    return verdicts(findings, rows_of(CIFAR10))
