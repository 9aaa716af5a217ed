"""The default way to certify. It tries ever costlier methods, each on the examples not yet proved or broken."""

import math
from collections import Counter

import numpy as np

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.cascade import Cascade
from ecoc_keras.attacks.triage import second_look
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.errors import NoRuleError
from ecoc_keras.measures.measurement import Batch, Figures
from ecoc_keras.proofs.interval import Intervals
from ecoc_keras.proofs.linear import BranchCertifier
from ecoc_keras.store.results import Arrays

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

    def summarise(self, outcomes: Arrays) -> Figures:
        counts, figures = Counter(outcomes["verdict"].tolist()), Intervals().summarise(outcomes)
        return figures | {
            "proved_by": {method: counts[method] for method in ("interval", "linear", "branch")},
            "broken": counts["broken"],
            "undecided": counts[""] + counts[_UNSUITED],
            "only_intervals": bool(counts[_UNSUITED]),
        }

    @classmethod
    def details(cls, record: Figures) -> list[str]:
        methods = ", ".join(f"{method} {count:,}" for method, count in record["proved_by"].items())
        lines = [
            f"Proved {record['proved']:,} ({methods}), broken {record['broken']:,}, undecided {record['undecided']:,}."
        ]
        if record["only_intervals"]:
            lines.append("Linear bounds can't take this model. `--method linear` says why.")
        if record["undecided"] > record["proved"]:
            lines.append("Bounds are tighter on a model that was trained on them: see `train --recipe certified`.")
        return lines
