"""What stored results say about a model's probabilities, its abstentions and its classes."""

from typing import Any

import numpy as np

from ecoc_keras.evaluation.findings import Findings, mistakes_confidence
from ecoc_keras.measurement.statistics import QUALITY, auroc, share_of
from ecoc_keras.store.results import Result

RATES = (0.0, 0.01, 0.05, 0.1, 0.2, 0.5)
TEST = "test"


class Probabilities:
    """By the model's own decoder, once that has been measured; or by the paper's."""

    def __init__(self, findings: Findings, chosen: dict[str, Result | None], *, papers: bool = False) -> None:
        self.benign, decoder = chosen["benign"], findings.subject.decoder
        own = not papers and decoder is not None and self.benign is not None and findings.is_current(self.benign)
        self.decoder = decoder.partition("-")[0] if decoder and own else "paper"
        self.column = "own_confidence" if own else "confidence"
        found = {TEST: self.benign, "random": chosen["random"], "pgd": chosen["pgd"]}
        if own and found["random"]:
            found["random"] = _made_for(findings, found["random"], decoder)
        # The most confident mistakes by one decoder aren't those by another, and would flatter it.
        found["adversarial"] = chosen["confident"] and _made_for(
            findings, chosen["confident"], decoder if own else None
        )
        for result in sorted((each for each in findings.results if each.kind == "ood"), key=findings.is_current):
            found[f"ood {result.settings['dataset']}"] = result
        self.results = {name: r for name, r in found.items() if r and (not own or findings.is_current(r))}

    def confidences(self) -> dict[str, np.ndarray]:
        """The top probability on each kind of input. Of an attack's, only its mistakes count."""
        found = {}
        for name, result in self.results.items():
            attacked = name in ("pgd", "adversarial")
            found[name] = mistakes_confidence(result, self.column) if attacked else result.outcomes[self.column]
        return {name: values for name, values in found.items() if len(values)}

    def quality(self) -> dict[str, float]:
        record = self.benign.record if self.benign else {}
        record = record.get("paper_decoder", record) if self.decoder == "paper" else record
        return {name: record[name] for name in QUALITY if name in record}

    def separation(self) -> dict[str, dict[str, Any]]:
        others = self.confidences()
        if (test := others.pop(TEST, None)) is None:
            return {}
        return {name: {"auroc": auroc(test, values), "examples": len(values)} for name, values in others.items()}

    def coverage(self) -> list[dict[str, Any]]:
        """For each rate of abstention: the share of test images answered, their accuracy, and other data declined."""
        if self.benign is None:
            return []
        calibrated = self.decoder == "calibrated" and "typicality" in self.benign.outcomes
        column = "typicality" if calibrated else self.column
        ours, points = self.benign.outcomes[column], []
        others = {name[4:]: result.outcomes[column] for name, result in self.results.items() if result.kind == "ood"}
        for rate in RATES:
            threshold = rate if calibrated or not rate else np.quantile(ours, rate)
            if (answered := ours >= threshold).any():
                declined = {name: float((values < threshold).mean()) for name, values in others.items()}
                figure = share_of(self.benign.outcomes, self.benign.outcomes["correct"], answered)
                points.append({"rate": rate, "coverage": float(answered.mean()), **figure, "declined": declined})
        return points


def _made_for(findings: Findings, like: Result, decoder: str | None) -> Result | None:
    alike = findings.at(like.kind, like.settings.get("norm", ""), like.settings.get("eps", 0))
    return findings.representative([each for each in alike if each.settings.get("decoder") == decoder])


def confusion(benign: Result | None, classes: int) -> np.ndarray | None:
    """Counts of test images, with a row for each true class and a column for each prediction."""
    if benign is None or "predicted" not in benign.outcomes:
        return None
    pairs = benign.outcomes["labels"].astype(np.int64) * classes + benign.outcomes["predicted"]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def by_class(benign: Result | None, names: list[str]) -> dict[str, Any]:
    """A class's `accuracy` is its recall. One with no test images is left out of `classes`."""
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
