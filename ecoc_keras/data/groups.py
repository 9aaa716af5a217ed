"""Groups of related images: copies, near-copies, frames of one video, and images that the user says belong together.

A model that has trained on one image of a group as good as knows the others, so a group is never split.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from ecoc_keras.data.dataset import RawData, Split, digests_of
from ecoc_keras.data.folders.layout import side_of
from ecoc_keras.data.labels import composed
from ecoc_keras.data.near_copies import near_copies
from ecoc_keras.data.seen_images import SeenImages
from ecoc_keras.errors import EcocError, listed

# A class holds frames if far more of its neighbours are among its closest pairs than chance would put there.
_CLOSEST_SHARE, _BY_CHANCE = 0.1, 1e-5
# Independent images that are sorted by kind, such as dogs by breed, pass that test too. So a quarter of the neighbours
# must also be this near, as a share of the distance between unrelated images of the class.
_NEXT_FRAME = 0.3
_RANDOM_PAIRS = 2000
# A run of frames goes on while the frames before a place are this near to those after it, as a share of the distance
# between unrelated images of the class. Where the file names start anew, the frames must be nearer.
_SAME_RUN, _SAME_RUN_UNDER_A_NEW_NAME = 0.55, 0.25
_WINDOW = 3
_LEAST_NAMES = 5
_STRETCHES = 5


@dataclass(frozen=True)
class Grouping:
    """The groups of some images.

    Attributes:
        groups: For each image, a number that it shares with the images related to it. The number is a hash of the
            group's name or of its first image, and so stays the same when the data set grows.
        earlier_uses: For each image, the `Use` flags of all seen images that are related to it.
        reasons: The kinds of relation that were found, in words.
        one_scene_classes: The classes whose images are all related, and so had to be cut into stretches.
    """

    groups: np.ndarray
    earlier_uses: np.ndarray
    reasons: list[str]
    one_scene_classes: list[str]


def find_groups(raw: RawData, how: str | None, seen: SeenImages | None = None) -> Grouping:
    """Group the images. `how` is the value of --groups, and `seen` holds the images of the model's ancestors."""
    examples, count, seen = raw.examples, len(raw.examples), seen or SeenImages()
    # The seen images are numbered after the data's own, so that one graph relates all of them.
    digests = np.concatenate([examples.digests, seen.digests])
    exact = _pairs_of_equals(digests)
    found = {}
    names = _given_names(raw, how)
    if names is not None:
        found[f"--groups {how}"] = _pairs_of_equals(names, names != "")
    if how != "none":
        found["near-copies"] = np.concatenate(list(_near_copies(raw, seen)))
    if how is None:
        found["runs of frames"] = np.concatenate(list(_neighbouring_frames(raw)))
    components = _components(len(digests), [exact, *found.values()])

    one_scene = [] if how else _one_scene_classes(raw, components[:count])
    if one_scene:
        in_one_scene = np.flatnonzero(np.isin(examples.labels, one_scene))
        found = {reason: pairs[~np.isin(pairs, in_one_scene).any(axis=1)] for reason, pairs in found.items()}
        found["stretches of one scene"] = np.concatenate([_stretches(examples, label) for label in one_scene])
        components = _components(len(digests), [exact, *found.values()])

    uses = np.zeros(components.max() + 1, np.uint8)
    np.bitwise_or.at(uses, components[count:], seen.uses)
    reasons = [reason for reason, pairs in found.items() if _joins_different_images(pairs, examples)]
    groups = _group_numbers(examples, names, components[:count])
    return Grouping(groups, uses[components[:count]], reasons, [raw.class_names[label] for label in one_scene])


def independent_count(images: int, groups: np.ndarray | None) -> float:
    """Return how many independent images say as much as these, if the images of a group say no more than one.

    That is the number of groups if they have one size, and less if a few large groups dominate (Kish's formula).
    """
    return images if groups is None else images**2 / int((np.unique(groups, return_counts=True)[1] ** 2).sum())


def _pairs_of_equals(values: np.ndarray, wanted: np.ndarray | bool = True) -> np.ndarray:
    """Pair each wanted value with the first that equals it."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    pairs = np.stack([first[inverse], np.arange(len(values))], axis=1)
    return pairs[(pairs[:, 0] != pairs[:, 1]) & wanted]


def _components(count: int, links: Sequence[np.ndarray]) -> np.ndarray:
    """Return a number for each of `count` images, which is the same for those that the pairs in `links` connect."""
    pairs = np.concatenate(links)
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    return csgraph.connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False)[1]


def _joins_different_images(pairs: np.ndarray, examples: Split) -> bool:
    first, second = examples.digests[pairs[(pairs < len(examples)).all(axis=1)]].T
    return bool((first != second).any())


def _group_numbers(examples: Split, names: np.ndarray | None, components: np.ndarray) -> np.ndarray:
    numbers = (examples.digests if examples.original_digests is None else examples.original_digests).copy()
    if names is not None:
        numbers[names != ""] = digests_of(np.array(name) for name in names[names != ""].tolist())
    order = _in_name_order(examples, np.arange(len(examples))) if len(set(components)) < len(components) else None
    if order is None:
        return numbers
    leaders = np.zeros(components.max() + 1, int)
    present, first = np.unique(components[order], return_index=True)
    leaders[present] = order[first]
    return numbers[leaders[components]]


def _in_name_order(examples: Split, rows: np.ndarray) -> np.ndarray:
    """Sort rows as a person would sort their files, with frame2 before frame10. Arrays keep their own order."""
    if examples.file_names is None:
        return rows
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in examples.file_names[rows].tolist()]
    return rows[sorted(range(len(rows)), key=padded.__getitem__)]


def _given_names(raw: RawData, how: str | None) -> np.ndarray | None:
    """Return the name of each image's group as the user gives it, with "" for an image that is in none."""
    examples = raw.examples
    if how in (None, "none"):
        return None
    if examples.groups is not None:  # The reader found a column or an array of that name.
        return examples.groups.astype(str)
    if examples.file_names is None:
        raise EcocError(f"The data has no column or array {how!r}, and no file names to match. Check --groups.")
    paths = [PurePosixPath(composed(name)) for name in examples.file_names.tolist()]
    if how == "folders":
        names = [_own_folder(path, raw.class_names[label]) for path, label in zip(paths, examples.labels, strict=True)]
        if not any(names):
            raise EcocError("--groups folders needs a subfolder for each group, as in cat/video-1/. There are none.")
        return np.array(names)
    try:
        matches = [re.search(str(how), path.name) for path in paths]
    except re.error as error:
        raise EcocError(f"--groups {how!r} is not a regular expression ({error}). Try one such as '(.+)_'.") from error
    if unmatched := [path for path, match in zip(paths, matches, strict=True) if not match or not match[0]]:
        raise EcocError(
            f"--groups {how!r} is not a column of --labels, and as a regular expression it doesn't match "
            f"{listed(unmatched, 3)}. Give one that finds the group in every file's name, such as '(.+)_'."
        )
    return np.array(["/".join(filter(None, match.groups())) or match[0] for match in matches if match])


def _own_folder(path: PurePosixPath, class_name: str) -> str:
    """Return the folders of a file below those of its class and its split."""
    parts = path.parent.parts
    below_class = parts[parts.index(class_name) + 1 :] if class_name in parts else parts
    return "/".join(part for part in below_class if not side_of(part))


def _near_copies(raw: RawData, seen: SeenImages) -> Iterator[np.ndarray]:
    """Yield pairs within each class. A mirrored arrow under another label is another picture, and leaks nothing."""
    examples = raw.examples
    is_absent = ~np.isin(seen.digests, examples.digests) & seen.thumbnails.any(axis=(1, 2, 3))
    for label, name in enumerate(raw.class_names):
        own, earlier = np.flatnonzero(examples.labels == label), np.flatnonzero(is_absent & (seen.class_names == name))
        thumbnails = np.concatenate([examples.thumbnails[own], seen.thumbnails[earlier]])
        # In the order of their content, so that the approximate search finds the same whatever the files are called.
        order = np.argsort(np.concatenate([examples.digests[own], seen.digests[earlier]]), kind="stable")
        yield np.concatenate([own, len(examples) + earlier])[order][near_copies(thumbnails[order])]


def _neighbouring_frames(raw: RawData) -> Iterator[np.ndarray]:
    """Yield the pairs of neighbours, within each class and split, that are frames of one run."""
    examples = raw.examples
    for label in range(len(raw.class_names)):
        for side in np.unique(raw.sides):
            rows = _in_name_order(examples, np.flatnonzero((examples.labels == label) & (raw.sides == side)))
            names = None if examples.file_names is None else examples.file_names[rows].tolist()
            continues = _continues_a_run(examples.thumbnails[rows], names)
            yield np.stack([rows[:-1][continues], rows[1:][continues]], axis=1)


def _continues_a_run(thumbnails: np.ndarray, file_names: list[str] | None) -> np.ndarray:
    """Return for each image after the first whether it is a further frame of the images before it."""
    from scipy.special import bdtrc

    count = len(thumbnails)
    if count <= 2 * _WINDOW:
        return np.zeros(max(count - 1, 0), bool)
    # On a logarithmic scale, dark pictures differ from each other as much as bright ones do.
    points = np.log(thumbnails.reshape(count, -1) + np.float32(8))
    rng = np.random.default_rng(0)
    first = rng.integers(count, size=_RANDOM_PAIRS)
    between_any = np.linalg.norm(
        points[first] - points[(first + rng.integers(1, count, _RANDOM_PAIRS)) % count], axis=1
    )
    closest, unrelated = np.quantile(between_any, (_CLOSEST_SHARE, 0.75))
    between_neighbours = np.linalg.norm(points[1:] - points[:-1], axis=1)
    by_chance = bdtrc((between_neighbours < closest).sum() - 1, count - 1, _CLOSEST_SHARE)
    if by_chance > _BY_CHANCE or np.quantile(between_neighbours, 0.25) > _NEXT_FRAME * unrelated:
        return np.zeros(count - 1, bool)

    # One blurred frame must not end a run, so any of the last few frames may be near any of the next few.
    across = between_neighbours.copy()
    for apart in range(2, 2 * _WINDOW):
        distances = np.linalg.norm(points[apart:] - points[:-apart], axis=1)
        for offset in range(max(0, apart - _WINDOW), min(apart, _WINDOW)):
            spanned = across[offset : offset + len(distances)]
            np.minimum(spanned, distances, out=spanned)
    stems = np.array([re.sub(r"\d+\D*$", "", name) for name in file_names or [""] * count])
    if _LEAST_NAMES <= len(set(stems)) <= count / _WINDOW:  # The names look like VIDEO_FRAME.jpg.
        return (stems[1:] == stems[:-1]) | (across < _SAME_RUN_UNDER_A_NEW_NAME * unrelated)
    return across < _SAME_RUN * unrelated


def _one_scene_classes(raw: RawData, components: np.ndarray) -> list[int]:
    """Return the classes that a source without splits can't split, since all of their images are in one group."""
    if len(np.unique(raw.sides)) > 1:
        return []
    classes = (raw.examples.labels == label for label in range(len(raw.class_names)))
    return [label for label, own in enumerate(classes) if own.sum() > 1 and len(np.unique(components[own])) == 1]


def _stretches(examples: Split, label: int) -> np.ndarray:
    """Return the pairs that join a class's images into a few stretches of neighbours, which leaks the least."""
    rows = _in_name_order(examples, np.flatnonzero(examples.labels == label))
    return rows[_pairs_of_equals(np.arange(len(rows)) * _STRETCHES // len(rows))]
