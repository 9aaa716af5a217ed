"""The cascade's effort, spent where a mistake is likely.

On a robust model nearly every example survives everything. The few that fall late came closest in a brief search.
"""

import math
from collections.abc import Callable

import numpy as np

from ecoc_keras.attacks.adaptive.cascade import Cascade
from ecoc_keras.attacks.losses import nearest_rivals
from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.coding.decodings import LINEAR, WEAKEST_FIRST

# Shares of the full effort's steps and queries.
_GLANCE, _SECOND_LOOK = (0.1, 0.04), (0.3, 0.16)
# Shares of the batch: how many get the second look, and the full search, at a time.
_SECOND_LOOK_TIER, _FULL_TIER = 0.2, 0.06
_LEAST_TIER = 12
# Where no more than this share of the batch survives, there is little to save.
_FEW = 0.15


def triage(cascade: Cascade) -> None:
    _look(cascade, *_GLANCE, skip_proved=True)
    _closest_first(cascade, _SECOND_LOOK_TIER, lambda: second_look(cascade))

    def fully() -> None:
        cascade.search_fully()
        cascade.papers_stage()

    _closest_first(cascade, _FULL_TIER, fully)
    cascade.closest_stage()
    # The last few survivors of a fragile model are all near a mistake, and further tries on them cost little.
    if np.count_nonzero(cascade.broken_by == "") <= _FEW * len(cascade.points):
        for _ in range(cascade.effort.restarts):
            cascade.decoded_stage()


def second_look(cascade: Cascade) -> None:
    _look(cascade, *_SECOND_LOOK)


def _look(cascade: Cascade, step_share: float, query_share: float, *, skip_proved: bool = False) -> None:
    """Every kind of search, briefly."""
    effort = cascade.effort
    steps, queries = math.ceil(step_share * effort.steps), math.ceil(query_share * effort.queries)
    cascade.climb("untargeted", cascade.rivals, LINEAR, steps=2 * steps)
    if skip_proved and cascade.region.norm == "linf" and len(rows := cascade.by_closeness()):
        batch = cascade.batch.take(rows)
        proved = Verifier.of(batch.classifier).prove_cheaply(batch.images, batch.labels, cascade.region.eps, batch.rng)
        cascade.focus = np.sort(rows[~proved])
    cascade.bypass_stage(steps)
    rivals = nearest_rivals(cascade.batch, effort.targets)
    cascade.crossing_stage(rivals, steps)
    reached = cascade.targeted_stage(rivals, math.ceil(steps / 2))
    for aims, points in cascade.closest_targets(rivals, reached, min(2, effort.restarts)):
        cascade.climb("restarts", aims, WEAKEST_FIRST, points, stride=0.25, steps=steps)
    if queries and len(cascade.alive):
        cascade.polish_stage(cascade.square_stage(queries).points, (0.25,), steps)


def _closest_first(cascade: Cascade, share: float, search: Callable[[], None]) -> None:
    """Tier by tier, for as long as the farther half of a tier has a mistake."""
    waiting, whole, count = cascade.by_closeness(), cascade.focus, len(cascade.points)
    size = max(_LEAST_TIER, math.ceil(share * count))
    # Where saturation makes examples tie, the order says nothing, so a tier takes in all that tie with its last.
    merits = cascade.nearest.merit.copy()
    while len(waiting):
        end = (
            len(waiting)
            if len(waiting) <= max(size, _FEW * count)
            else (merits[waiting] >= merits[waiting[size - 1]]).sum()
        )
        tier, waiting = waiting[:end], waiting[end:]
        cascade.focus = np.sort(tier)
        search()
        if not (cascade.broken_by[tier[len(tier) // 2 :]] != "").any():
            break
    cascade.focus = whole
