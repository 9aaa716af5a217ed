"""What stored results say about a model's probabilities, its abstentions and its classes."""

from typing import Any

import numpy as np

from ecoc_keras.attacks.max_confidence import MaxConfidence
from ecoc_keras.attacks.paper import Pgd, RandomPixels
from ecoc_keras.evaluation.run_results import RunResults, mistakes_confidence
from ecoc_keras.measurement.benign import Benign, OutOfDistribution
from ecoc_keras.measurement.statistics import QUALITY, auroc, share_of
from ecoc_keras.store.results import Result

# Tables show the accuracy at these rates of abstention.
ABSTENTION_RATES = (0.0, 0.01, 0.05, 0.1, 0.2, 0.5)
# The model's top probability is compared between these kinds of input, which have these labels in tables and JSON.
# Each out-of-distribution data set is one more kind.
TEST = "test"
RANDOM_PIXELS = RandomPixels.name
PGD_MISTAKES = Pgd.name
CONFIDENT_MISTAKES = "adversarial"


def other_data_label(result: Result) -> str:
    """Return the label of an out-of-distribution result, such as "ood fashion_mnist"."""
    return f"{result.kind} {result.settings['dataset']}"


class Probabilities:
    """The top probabilities that one decoder gives on each kind of input, and what follows from them.

    Attributes:
        decoder: "calibrated", "uncalibrated" or "paper".
        results: For each kind of input, the result that has the probabilities.
        outcome_name: The name under which those results have the probabilities in their `outcomes`.
    """

    def __init__(self, stored: RunResults, chosen: dict[str, Result | None], *, papers: bool = False) -> None:
        """Pick a decoder, and find the stored result that has its probabilities for each kind of input.

        The decoder is the model's own if the test images have been measured with it. Otherwise, or with `papers`, it is
        the paper's. `chosen` is what `stored.chosen` returns for the budget in question.
        """
        self.benign = chosen[Benign.name]
        own_is_measured = self.benign is not None and stored.has_current_decoder(self.benign)
        # Results name the paper's decoder by None.
        own_decoder = stored.subject.decoder if own_is_measured and not papers else None
        self.decoder = own_decoder.partition("-")[0] if own_decoder else "paper"
        self.outcome_name = "own_confidence" if own_decoder else "confidence"

        random, confident = chosen[RandomPixels.name], chosen[MaxConfidence.name]
        found = {
            TEST: self.benign,
            RANDOM_PIXELS: _with_decoder(stored, random, own_decoder) if own_decoder and random else random,
            PGD_MISTAKES: chosen[Pgd.name],
            # Mistakes that were made as confident as possible for another decoder would flatter this one.
            CONFIDENT_MISTAKES: confident and _with_decoder(stored, confident, own_decoder),
        }
        # If a data set has several results, the one with the current decoder comes last and so replaces the others.
        other_data = [result for result in stored.all if result.kind == OutOfDistribution.name]
        found |= {other_data_label(result): result for result in sorted(other_data, key=stored.has_current_decoder)}
        self.results = {
            inputs: result
            for inputs, result in found.items()
            if result and (not own_decoder or stored.has_current_decoder(result))
        }

    def confidences(self) -> dict[str, np.ndarray]:
        """Return the top probabilities on each kind of input. Of an attack's images, only the mistakes count."""
        found = {}
        for name, result in self.results.items():
            if name in (PGD_MISTAKES, CONFIDENT_MISTAKES):
                found[name] = mistakes_confidence(result, self.outcome_name)
            else:
                found[name] = result.outcomes[self.outcome_name]
        return {name: values for name, values in found.items() if len(values)}

    def quality(self) -> dict[str, float]:
        """Return the calibration error, log loss and Brier score on the test images."""
        record = self.benign.record if self.benign else {}
        record = record.get("paper_decoder", record) if self.decoder == "paper" else record
        return {name: record[name] for name in QUALITY if name in record}

    def separation(self) -> dict[str, dict[str, Any]]:
        """Return how well the top probability tells test images from each other kind of input, as an AUROC."""
        others = self.confidences()
        test = others.pop(TEST, None)
        if test is None:
            return {}
        return {name: {"auroc": auroc(test, values), "examples": len(values)} for name, values in others.items()}

    def coverage(self) -> list[dict[str, Any]]:
        """Return what happens at each rate of abstention.

        Each entry has the `rate`, the share of test images that are answered (`coverage`), the `accuracy` on those,
        and the share of each out-of-distribution data set that is `declined`.
        """
        if self.benign is None:
            return []
        test = self.benign.outcomes
        # A calibrated model declines an image whose typicality is below the rate. Any other model has no thresholds,
        # so it is taken to decline its least confident test images.
        has_thresholds = self.decoder == "calibrated" and "typicality" in test
        score = "typicality" if has_thresholds else self.outcome_name
        other_data = [result for result in self.results.values() if result.kind == OutOfDistribution.name]
        other_scores = {result.settings["dataset"]: result.outcomes[score] for result in other_data}
        entries = []
        for rate in ABSTENTION_RATES:
            threshold = rate if has_thresholds or rate == 0 else np.quantile(test[score], rate)
            answered = test[score] >= threshold
            if answered.any():
                declined = {name: float((scores < threshold).mean()) for name, scores in other_scores.items()}
                accuracy = share_of(test, test["correct"], answered)
                entries.append({"rate": rate, "coverage": float(answered.mean()), **accuracy, "declined": declined})
        return entries


def _with_decoder(results: RunResults, like: Result, decoder: str | None) -> Result | None:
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
    """Return the entries "classes" and "confusion" of a row.

    "classes" has the `accuracy` (that is, the recall) and the `precision` of each class that has test images.
    """
    counts = confusion(benign, len(names))
    if benign is None or counts is None:
        return {"classes": None, "confusion": None}
    outcomes = benign.outcomes
    classes = {}
    for label, name in enumerate(names):
        if counts[label].any():
            recall = share_of(outcomes, outcomes["predicted"] == label, outcomes["labels"] == label)
            predictions = counts[:, label].sum()
            classes[name] = recall | {"precision": float(counts[label, label] / predictions) if predictions else None}
    return {"classes": classes, "confusion": {"class_names": names, "counts": counts.tolist()}}
