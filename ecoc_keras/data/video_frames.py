"""Recognising runs of video frames, or bursts of photographs, among images that are in the order of their names.

Distances are measured between thumbnails, and compared with the distance between unrelated images of the same class.
"""

import re

import numpy as np

_RANDOM_PAIRS = 2000
# Images are taken for frames only if they pass two tests. First, so many neighbours must be among the closest tenth of
# all pairs that chance would do this less than once in 100,000 times.
_CLOSEST_SHARE, _SIGNIFICANCE = 0.1, 1e-5
# Independent images that are sorted by kind, such as dogs by breed, pass that test too. So second, a quarter of the
# neighbours must be this near, as a share of the distance between unrelated images.
_NEXT_FRAME = 0.3
# A run continues while one of the last `_WINDOW` frames is this near to one of the next `_WINDOW`, again as a share of
# the distance between unrelated images. Where the file names suggest a new video, the frames must be nearer.
_SAME_RUN, _SAME_RUN_UNDER_A_NEW_NAME = 0.55, 0.25
_WINDOW = 3
# File names are trusted to name their videos only if they have at least this many different beginnings.
_LEAST_VIDEO_NAMES = 5


def continues_a_run(thumbnails: np.ndarray, file_names: list[str] | None) -> np.ndarray:
    """Return for each image after the first whether it is a frame of the same video as the image before it.

    The images are those of one class, in order. We look for videos only if neighbours are far closer than random pairs.
    """
    count = len(thumbnails)
    no_runs = np.zeros(max(count - 1, 0), bool)
    if count <= 2 * _WINDOW:
        return no_runs
    # On a logarithmic scale, dark images differ from each other as much as bright ones do.
    points = np.log(thumbnails.reshape(count, -1) + np.float32(8))
    close, unrelated = np.quantile(_distances_of_random_pairs(points), (_CLOSEST_SHARE, 0.75))
    between_neighbours = np.linalg.norm(points[1:] - points[:-1], axis=1)
    if _could_be_chance(between_neighbours < close) or np.quantile(between_neighbours, 0.25) > _NEXT_FRAME * unrelated:
        return no_runs

    across = _least_distances_across(points, between_neighbours)
    videos = np.array([re.sub(r"\d+\D*$", "", name) for name in file_names or [""] * count])
    if _LEAST_VIDEO_NAMES <= len(set(videos)) <= count / _WINDOW:  # The names look like VIDEO_FRAME.jpg.
        return (videos[1:] == videos[:-1]) | (across < _SAME_RUN_UNDER_A_NEW_NAME * unrelated)
    return across < _SAME_RUN * unrelated


def _distances_of_random_pairs(points: np.ndarray) -> np.ndarray:
    rng, count = np.random.default_rng(0), len(points)
    first = rng.integers(count, size=_RANDOM_PAIRS)
    second = (first + rng.integers(1, count, _RANDOM_PAIRS)) % count
    return np.linalg.norm(points[first] - points[second], axis=1)


def _could_be_chance(is_close: np.ndarray) -> bool:
    """Return whether images in a random order might have this many close neighbours, by a binomial test."""
    from scipy.special import bdtrc

    return bdtrc(is_close.sum() - 1, len(is_close), _CLOSEST_SHARE) > _SIGNIFICANCE


def _least_distances_across(points: np.ndarray, between_neighbours: np.ndarray) -> np.ndarray:
    """Return for each gap between neighbours the least distance from a few images before it to a few images after it.

    Looking further than the two neighbours keeps a single blurred frame from ending a run.
    """
    least = between_neighbours.copy()
    for apart in range(2, 2 * _WINDOW):
        distances = np.linalg.norm(points[apart:] - points[:-apart], axis=1)
        for offset in range(max(0, apart - _WINDOW), min(apart, _WINDOW)):
            spanned = least[offset : offset + len(distances)]
            np.minimum(spanned, distances, out=spanned)
    return least
