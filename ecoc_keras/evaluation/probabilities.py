"""What stored results say about a model's probabilities, its abstentions and its classes."""

from typing import Any

import numpy as np

from ecoc_keras.attacks.confident import Confident
from ecoc_keras.attacks.paper import Pgd, RandomPixels
from ecoc_keras.evaluation.run_results import Chosen, RunResults, mistakes_confidence
from ecoc_keras.measurement.benign import Benign, OutOfDistribution
from ecoc_keras.measurement.statistics import QUALITY, auroc, share_of
from ecoc_keras.store.results import Result

# Tables show the accuracy at these rates of abstention.
RATES = (0.0, 0.01, 0.05, 0.1, 0.2, 0.5)
# These are the kinds of input on which the top probability is compared. Each other data set is a further one.
TEST, RANDOM_PIXELS, PGD_MISTAKES, CONFIDENT_MISTAKES = "test", RandomPixels.name, Pgd.name, "adversarial"


def other_data_label(result: Result) -> str:
    return f"{result.kind} {result.settings['dataset']}"


class Probabilities:
    """The top probabilities by one decoder: the model's own if that has been measured, and otherwise the paper's.

    Attributes:
        results: The result that has the probabilities on each kind of input.
        column: The name of the outcome that holds them.
    """

    def __init__(self, stored: RunResults, chosen: Chosen, *, papers: bool = False) -> None:
        self.benign = chosen[Benign.name]
        own_is_measured = self.benign is not None and stored.has_current_decoder(self.benign)
        decoder = stored.subject.decoder if own_is_measured and not papers else None
        self.decoder = decoder.partition("-")[0] if decoder else "paper"
        self.column = "own_confidence" if decoder else "confidence"
        random, confident = chosen[RandomPixels.name], chosen[Confident.name]
        found = {
            TEST: self.benign,
            RANDOM_PIXELS: _made_for(stored, random, decoder) if decoder and random else random,
            PGD_MISTAKES: chosen[Pgd.name],
            # The most confident mistakes by one decoder aren't those by another, and would flatter that one.
            CONFIDENT_MISTAKES: confident and _made_for(stored, confident, decoder),
        }
        other_data = [result for result in stored.all if result.kind == OutOfDistribution.name]
        found |= {other_data_label(result): result for result in sorted(other_data, key=stored.has_current_decoder)}
        self.results = {
            inputs: result
            for inputs, result in found.items()
            if result and (not decoder or stored.has_current_decoder(result))
        }

    def confidences(self) -> dict[str, np.ndarray]:
        """Return the top probabilities on each kind of input. Of an attack's images, only the mistakes count."""
        found = {}
        for name, result in self.results.items():
            attacked = name in (PGD_MISTAKES, CONFIDENT_MISTAKES)
            found[name] = mistakes_confidence(result, self.column) if attacked else result.outcomes[self.column]
        return {name: values for name, values in found.items() if len(values)}

    def quality(self) -> dict[str, float]:
        """Return the calibration error, log loss and Brier score on the test images."""
        record = self.benign.record if self.benign else {}
        record = record.get("paper_decoder", record) if self.decoder == "paper" else record
        return {name: record[name] for name in QUALITY if name in record}

    def separation(self) -> dict[str, dict[str, Any]]:
        """Return how well the top probability tells test images from each other kind of input, as an AUROC."""
        others = self.confidences()
        if (test := others.pop(TEST, None)) is None:
            return {}
        return {name: {"auroc": auroc(test, values), "examples": len(values)} for name, values in others.items()}

    def coverage(self) -> list[dict[str, Any]]:
        """Return, for each rate of abstention, the share of test images answered, their accuracy, and the share of
        each other data set that is declined.
        """
        if self.benign is None:
            return []
        calibrated = self.decoder == "calibrated" and "typicality" in self.benign.outcomes
        column = "typicality" if calibrated else self.column
        ours, points = self.benign.outcomes[column], []
        other_data = [result for result in self.results.values() if result.kind == OutOfDistribution.name]
        others = {result.settings["dataset"]: result.outcomes[column] for result in other_data}
        for rate in RATES:
            threshold = rate if calibrated or not rate else np.quantile(ours, rate)
            if (answered := ours >= threshold).any():
                declined = {name: float((values < threshold).mean()) for name, values in others.items()}
                figure = share_of(self.benign.outcomes, self.benign.outcomes["correct"], answered)
                points.append({"rate": rate, "coverage": float(answered.mean()), **figure, "declined": declined})
        return points


def _made_for(results: RunResults, like: Result, decoder: str | None) -> Result | None:
    """Return the result of the same measurement and budget as `like` that was made with this decoder."""
    alike = results.at(like.kind, like.settings.get("norm", ""), like.settings.get("eps", 0))
    return results.representative([each for each in alike if each.settings.get("decoder") == decoder])


def confusion(benign: Result | None, classes: int) -> np.ndarray | None:
    """Return counts of test images, with a row for each true class and a column for each prediction."""
    if benign is None or "predicted" not in benign.outcomes:
        return None
    pairs = benign.outcomes["labels"].astype(np.int64) * classes + benign.outcomes["predicted"]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def by_class(benign: Result | None, names: list[str]) -> dict[str, Any]:
    """Return each class's figures and the confusion matrix. A class's `accuracy` is its recall.

    A class that has no test images is left out of `classes`.
    """
    if benign is None or (counts := confusion(benign, len(names))) is None:
        return {"classes": None, "confusion": None}
    outcomes = benign.outcomes
    classes = {
        name: share_of(outcomes, outcomes["predicted"] == k, outcomes["labels"] == k)
        | {"precision": float(counts[k, k] / counts[:, k].sum()) if counts[:, k].any() else None}
        for k, name in enumerate(names)
        if counts[k].any()
    }
    return {"classes": classes, "confusion": {"class_names": names, "counts": counts.tolist()}}
