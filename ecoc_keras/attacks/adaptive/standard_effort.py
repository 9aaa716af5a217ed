"""The adaptive attack's standard effort, which decides how long each example is searched.

On a robust model nearly every example survives everything, and the few that fall late were close early on. So every
example gets a short search, and each longer search goes only to the examples that it might break. Searches with and
without gradients are lengthened separately, since a model seldom needs both.

An example's *margin* is its true class's lead in the real decoder, at the closest point found so far. A search's *gain*
is how much it lowers a margin. A margin of up to `_REACH` times a search's largest gain is *within its reach*.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ecoc_keras.attacks.adaptive.cascade import MEDIUM, SHORT, Cascade

# A search is taken to reach this many times as far as the most that it has gained on any example.
_REACH = 2.0
# While many examples survive, the longer searches aim at only this many rivals: those that came closest to winning.
_PROMISING_RIVALS = 3
# At least this many examples show how much a search can gain.
_SMALLEST_GROUP = 12
# If at most this share of the batch survives, there is little time to save, so all survivors get every search.
_FEW_SURVIVORS = 0.15
# Where the full search broke none of many survivors, the stage "closest" is cut down to one long run
# on this share of the batch.
_VERY_CLOSEST_SHARE = 0.01


def run_standard(cascade: Cascade) -> None:
    """Run the cascade's searches at the standard effort. The outcome is left in the cascade."""

    def full_gradient_search() -> None:
        cascade.gradient_stages()
        cascade.decoded_stage()
        cascade.pgd_stage()

    cascade.brief_gradient_search(SHORT, skip_proved=True)
    # On a plateau, a brief search doesn't reveal which examples or which rivals are near a mistake. So the stage that
    # is made for plateaus runs in full, on every survivor and against every rival.
    cascade.bypass_stage(cascade.effort.steps)
    square_gain = _run_within_reach(cascade, partial(cascade.brief_square_search, SHORT), share=0.2)
    gradient_gain = _run_within_reach(cascade, partial(cascade.brief_gradient_search, MEDIUM), share=0.1)
    square_gain = _run_within_reach(cascade, partial(cascade.brief_square_search, MEDIUM), 0.2, square_gain)
    survivors_before = len(cascade.survivors)
    _run_within_reach(cascade, full_gradient_search, 0.06, gradient_gain)
    _run_within_reach(cascade, cascade.full_square_search, 0.06, square_gain)
    if _few_survive(cascade) or len(cascade.survivors) < survivors_before:
        cascade.closest_stage()
    else:
        with cascade.only(cascade.survivors_by_closeness()[: math.ceil(_VERY_CLOSEST_SHARE * len(cascade.points))]):
            cascade.long_run()
    # The last few survivors of a fragile model are all near a mistake, and further tries on them cost little.
    if np.count_nonzero(cascade.broken_by == "") <= _FEW_SURVIVORS * len(cascade.points):
        cascade.repeat_while_it_helps(cascade.decoded_stage)


def _run_within_reach(
    cascade: Cascade, search: Callable[[], None], share: float, earlier_gain: float = math.inf
) -> float:
    """Run a search on the survivors that it might break, and return the most that it gained on any of them.

    The search starts on the closest survivors, which make up `share` of the batch or `_SMALLEST_GROUP` examples. It
    leaves out those beyond the reach of `earlier_gain`, which a shorter search of its kind made, and so may run on
    none. It then goes on to all others within its own reach. If few examples survive, it simply runs on all.
    """
    waiting, margins = cascade.survivors_by_closeness(), -cascade.closest.merit.copy()
    group_size = max(_SMALLEST_GROUP, math.ceil(share * len(cascade.points)))
    if _few_survive(cascade):
        reach = math.inf
    else:
        cascade.rival_count = _PROMISING_RIVALS
        reach = min(margins[waiting[:group_size]].max(), _REACH * earlier_gain)
    gain = 0.0
    while (is_within_reach := margins[waiting] <= reach).any():
        group, waiting = waiting[is_within_reach], waiting[~is_within_reach]
        with cascade.only(np.sort(group)):
            search()
        gain = max(gain, float((margins[group] + np.minimum(cascade.closest.merit[group], 0)).max()))
        reach = _REACH * gain
        # A search stops at a mistake, so if it broke the group's farthest example, it might have got much farther.
        if cascade.broken_by[group[-1]]:
            reach = margins[waiting[: len(group)]].max(initial=reach)
    cascade.rival_count = cascade.effort.targets
    return gain


def _few_survive(cascade: Cascade) -> bool:
    return len(cascade.survivors) <= max(_SMALLEST_GROUP, _FEW_SURVIVORS * len(cascade.points))
