"""The methods that certify by bounds: `interval`, `linear`, `branch`, and `auto`, which tries them in turn."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.adaptive.cascade import Cascade
from ecoc_keras.attacks.adaptive.triage import second_look
from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.errors import NoRuleError
from ecoc_keras.limits import MOST_NEURONS
from ecoc_keras.measurement.base import Batch, Request, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.proofs.base import Certifier
from ecoc_keras.settings import Count, Whole
from ecoc_keras.store.results import Arrays

# The method `interval`, which proves examples by interval bound propagation.


class Intervals(Certifier):
    name = "interval"
    strength = 1
    description = "interval bounds: quick, and tight only on a model that was trained on them"
    revision = 3

    @property
    def passes(self) -> int:
        return 5

    def prove(self, batch: Batch) -> Arrays:
        """Return which examples are proved, and for each the number of bits that an attacker might flip."""
        code, labels = batch.classifier.code, batch.labels
        proved, lower, upper = Verifier.of(batch.classifier).prove_by_intervals(batch.images, labels, self.eps or 0)
        doubtful = ~np.where(code.signs[labels] > 0, lower > 0, upper < 0)
        return {"correct": proved, "doubtful_bits": doubtful.sum(axis=1) * (not code.decoding.joint)}

    def summarise(self, outcomes: Arrays) -> Summary:
        corrected = outcomes["correct"] & (outcomes["doubtful_bits"] > 0)
        return super().summarise(outcomes) | {"by_error_correction": int(corrected.sum())}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        if record["by_error_correction"]:
            return [
                f"{record['by_error_correction']:,} of the {record['proved']:,} proofs owe it to error correction: "
                "some bit may flip, and the class still wins."
            ]
        loose = "Intervals are loose unless a model is trained on them. Leave out --method to try tighter bounds."
        return [] if record["proved"] else [loose]


# The methods `linear` and `branch`, which give every example the same budget.


class LinearCertifier(Certifier):
    name = "linear"
    strength = 2
    description = "linear bounds with optimised slopes (CROWN), where intervals fail"
    revision = 2
    batch_size = 250

    steps: Whole = Field(
        default=30,
        description="How often to improve the slopes. With 0, the bounds are plain CROWN. [default: 30]",
    )
    neurons: Annotated[Count, Field(le=MOST_NEURONS)] | None = Field(
        default=None,
        description="The most neurons to bound tightly in each example. [default: by the network's size]",
    )

    @property
    def passes(self) -> int:
        return 200

    @property
    def budget(self) -> int:
        """The most parts that branching may cut one example into."""
        return 0

    def proofs(self, batch: Batch, rows: np.ndarray) -> Iterator[tuple[int, str]]:
        """Try these rows of the batch in turn. Yield each with the method that proved it, or with "" if none did."""
        if not self.eps:
            return
        verifier = Verifier.of(batch.classifier)
        for place, row in enumerate(rows):
            batch.report(f"linear bounds, {len(rows) - place} left")
            image, label = batch.images[row], batch.labels[row]
            method = verifier.prove_by_linear_bounds(
                image, label, self.eps, steps=self.steps, subproblems=self.budget, neurons=self.neurons
            )
            yield row, method

    def prove(self, batch: Batch) -> Arrays:
        proved = Intervals(eps=self.eps).prove(batch)["correct"]
        left = np.flatnonzero(~proved & batch.classifier.forward(batch.images).correct(batch.labels))
        proved[[row for row, method in self.proofs(batch, left) if method]] = True
        return {"correct": proved}


class BranchCertifier(LinearCertifier):
    name = "branch"
    strength = 3
    description = "branch and bound, where linear bounds fail too"

    subproblems: Whole = Field(
        default=2000, description="The most parts that branching may cut one example into. [default: 2000]"
    )

    @property
    def budget(self) -> int:
        return self.subproblems


# The default way to certify. It tries ever costlier methods, each on the examples not yet proved or broken.


_EVALUATED = 500  # `evaluate` gives the costlier methods at most this many examples.
_FIRST_ATTACK_STEPS = 20
# The safest examples are tried first, so after this many failures in a row the rest are left undecided.
_PATIENCE, _PATIENCE_WITHOUT_PROOFS = 12, 3
# At most this share of a batch gets a second, longer attack.
_ATTACKED_AGAIN = 0.1
# This is the verdict on an undecided example if linear bounds refuse the model.
_UNSUITED = "unsuited"


class Escalating(BranchCertifier):
    name = "auto"
    strength = 4
    description = "intervals, an attack, linear bounds, and branch and bound, in turn"
    evaluation_order = 20
    norms = ("linf",)
    table_column = TableColumn("certified", "Certified", 20, "proved to survive any")

    @classmethod
    def evaluation_requests(
        cls, subject: Subject, options: dict[str, Any], examples: int | None, seed: int
    ) -> list[Request]:
        """Intervals are quick enough for the whole test set. This method gets a sample, unless it has had a larger."""
        count, intervals = min(examples or _EVALUATED, _EVALUATED), Request(Intervals(eps=options["eps"]))
        [request] = super().evaluation_requests(subject, options, count, seed)
        key = request.measurement.key(request.measurement.selection(subject, count, seed))
        has_had_more = any(key.starts(result.key) for result in subject.store.all(cls.result_kind()))
        return [intervals] if has_had_more else [intervals, request]

    def prove(self, batch: Batch) -> Arrays:
        """Also return each example's `verdict`: the method that proved it, "broken", or else "" or "unsuited"."""
        found = Intervals(eps=self.eps).prove(batch)
        verdicts = np.where(found["correct"], "interval", "").astype("U8")
        if len(left := np.flatnonzero(~found["correct"])):
            verdicts[left] = self._verdicts(
                batch.take(left), math.ceil(_ATTACKED_AGAIN * len(verdicts)), bool(found["correct"].any())
            )
        proved = np.isin(verdicts, ("interval", "linear", "branch"))
        return {"correct": proved, "doubtful_bits": found["doubtful_bits"] * found["correct"], "verdict": verdicts}

    def _verdicts(self, batch: Batch, attacked_again: int, has_proofs: bool) -> np.ndarray:
        """Return the verdicts on the examples that intervals didn't prove.

        At most `attacked_again` of them get the longer attack. `has_proofs` says whether intervals proved any others.
        """
        attack, verdicts = Adaptive(eps=self.eps), np.full(len(batch.labels), "", "U8")
        cascade = Cascade(batch, attack.region(batch), attack.full_effort)
        cascade.climb("untargeted", cascade.rivals, LINEAR, steps=_FIRST_ATTACK_STEPS)
        # An attack is cheaper than a proof that fails, as long as there are few to attack.
        if few := len(cascade.alive) <= attacked_again:
            second_look(cascade)
        rows, failures = cascade.alive, 0
        try:
            for row, method in self.proofs(batch, rows[np.argsort(cascade.nearest.value[rows], kind="stable")]):
                verdicts[row], failures = method, 0 if method else failures + 1
                has_proofs = has_proofs or bool(method)
                if failures == (_PATIENCE if has_proofs else _PATIENCE_WITHOUT_PROOFS):
                    break
        except NoRuleError:
            verdicts[rows] = _UNSUITED
        closest = cascade.by_closeness()
        cascade.focus = np.sort(closest[np.isin(verdicts[closest], ("", _UNSUITED))][:attacked_again])
        if len(cascade.focus) and not few:
            second_look(cascade)
        return np.where(cascade.broken_by != "", "broken", verdicts)

    def summarise(self, outcomes: Arrays) -> Summary:
        counts, figures = Counter(outcomes["verdict"].tolist()), Intervals().summarise(outcomes)
        return figures | {
            "proved_by": {method: counts[method] for method in ("interval", "linear", "branch")},
            "broken": counts["broken"],
            "undecided": counts[""] + counts[_UNSUITED],
            "only_intervals": bool(counts[_UNSUITED]),
        }

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        methods = ", ".join(f"{method} {count:,}" for method, count in record["proved_by"].items())
        lines = [
            f"Proved {record['proved']:,} ({methods}), broken {record['broken']:,}, undecided {record['undecided']:,}."
        ]
        if record["only_intervals"]:
            lines.append("Linear bounds can't take this model. `--method linear` says why.")
        if record["undecided"] > record["proved"]:
            lines.append("Bounds are tighter on a model that was trained on them: see `train --recipe certified`.")
        return lines
