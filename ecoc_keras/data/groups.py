"""Groups of related images: copies, near-copies, frames of one video, and images that the user says belong together.

A model that has trained on one image of a group as good as knows the others, so a group is never split.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.dataset import RawData, Split, digests_of
from ecoc_keras.data.folders.layout import side_of
from ecoc_keras.data.near_copies import near_copies
from ecoc_keras.data.seen_images import SeenImages
from ecoc_keras.data.video_frames import continues_a_run
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import Progress

# A class whose images are all related, such as the frames of one video, is cut into this many stretches.
_STRETCHES_OF_ONE_SCENE = 5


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
    """Find the groups of related images.

    Each kind of relation gives pairs of images. The groups are the connected components of the graph of those pairs.

    Args:
        how: The value of --groups. None looks for near-copies and for runs of video frames.
        seen: The images used by any model that this one was made from. They join the graph, so an image that is
            related to one of them counts as trained, calibrated or tested on too.
    """
    examples, count, seen = raw.examples, len(raw.examples), seen or SeenImages()
    digests = np.concatenate([examples.digests, seen.digests])  # The seen images are numbered after the data's own.
    exact_copies = _pairs_of_equals(digests)
    pairs_by_reason = {}
    names = _given_group_names(raw, how)
    if names is not None:
        pairs_by_reason[f"--groups {how}"] = _pairs_of_equals(names, names != "")
    if how != "none":
        pairs_by_reason["near-copies"] = np.concatenate(list(_pairs_of_near_copies(raw, seen)))
    if how is None:
        pairs_by_reason["runs of frames"] = np.concatenate(list(_pairs_of_frames(raw)))
    components = _components(len(digests), [exact_copies, *pairs_by_reason.values()])

    # A class that is all one group couldn't be split for testing, so it is cut into stretches of neighbours instead.
    one_scene = [] if how else _one_scene_classes(raw, components[:count])
    if one_scene:
        rows = np.flatnonzero(np.isin(examples.labels, one_scene))
        pairs_by_reason = {why: pairs[~np.isin(pairs, rows).any(axis=1)] for why, pairs in pairs_by_reason.items()}
        stretches = [_pairs_within_stretches(examples, label) for label in one_scene]
        pairs_by_reason["stretches of one scene"] = np.concatenate(stretches)
        components = _components(len(digests), [exact_copies, *pairs_by_reason.values()])

    uses_of_component = np.zeros(components.max() + 1, np.uint8)
    np.bitwise_or.at(uses_of_component, components[count:], seen.uses)
    return Grouping(
        groups=_group_numbers(examples, names, components[:count]),
        earlier_uses=uses_of_component[components[:count]],
        reasons=[why for why, pairs in pairs_by_reason.items() if _joins_different_images(pairs, examples)],
        one_scene_classes=[raw.class_names[label] for label in one_scene],
    )


def independent_count(images: int, groups: np.ndarray | None) -> float:
    """Return the effective sample size of some images, if a whole group tells us no more than one of its images.

    That is the number of groups if they are equally large, and less if a few large ones dominate (Kish's formula).
    """
    if groups is None:
        return images
    _, sizes = np.unique(groups, return_counts=True)
    return images**2 / int((sizes**2).sum())


def _pairs_of_equals(values: np.ndarray, wanted: np.ndarray | bool = True) -> np.ndarray:
    """Return pairs of indices, of shape (pairs, 2), that join each wanted value to the first value that equals it."""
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
    """Return whether any pair joins two of the data's own images that are not exact copies."""
    first, second = examples.digests[pairs[(pairs < len(examples)).all(axis=1)]].T
    return bool((first != second).any())


def _group_numbers(examples: Split, names: np.ndarray | None, components: np.ndarray) -> np.ndarray:
    """Return a number for each image that identifies its group of related images, even after the data has grown.

    Images with equal `components` form a group. Its number is the hash of its first image, or of the group name that
    the user gave that image in `names`.
    """
    numbers = (examples.digests if examples.original_digests is None else examples.original_digests).copy()
    if names is not None:
        numbers[names != ""] = digests_of(np.array(name) for name in names[names != ""].tolist())
    if len(set(components)) == len(components):
        return numbers
    order = _in_name_order(examples, np.arange(len(examples)))
    present, first = np.unique(components[order], return_index=True)
    first_row_of_component = np.zeros(components.max() + 1, int)
    first_row_of_component[present] = order[first]
    return numbers[first_row_of_component[components]]


def _in_name_order(examples: Split, rows: np.ndarray) -> np.ndarray:
    """Sort rows as a person would sort their files, with frame2 before frame10. Arrays keep their own order."""
    if examples.file_names is None:
        return rows
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in examples.file_names[rows].tolist()]
    return rows[sorted(range(len(rows)), key=padded.__getitem__)]


def _given_group_names(raw: RawData, how: str | None) -> np.ndarray | None:
    """Return the name of each image's group as the user gives it, with "" for an image that is in none.

    `how` is the value of --groups: "none", "folders", a column or array, or a regular expression for file names.
    """
    examples = raw.examples
    if how is None or how == "none":
        return None
    if examples.groups is not None:  # The reader found a column or an array of that name.
        return examples.groups.astype(str)
    if examples.file_names is None:
        raise EcocError(f"The data has no column or array {how!r}, and no file names to match. Check --groups.")
    paths = [PurePosixPath(normalised_name(name)) for name in examples.file_names.tolist()]
    if how != "folders":
        return _names_by_pattern(how, paths)
    names = [_own_folder(path, raw.class_names[label]) for path, label in zip(paths, examples.labels, strict=True)]
    if not any(names):
        raise EcocError("--groups folders needs a subfolder for each group, as in cat/video-1/. There are none.")
    return np.array(names)


def _names_by_pattern(pattern: str, paths: list[PurePosixPath]) -> np.ndarray:
    """Return what a regular expression captures in each file's name, or all that it matches if it captures nothing."""
    try:
        matches = [re.search(pattern, path.name) for path in paths]
    except re.error as error:
        raise EcocError(
            f"--groups {pattern!r} is not a regular expression ({error}). Try one such as '(.+)_'."
        ) from error
    unmatched = [path for path, match in zip(paths, matches, strict=True) if not match or not match[0]]
    if unmatched:
        raise EcocError(
            f"--groups {pattern!r} is not a column of --labels, and as a regular expression it doesn't match "
            f"{listed(unmatched, 3)}. Give one that finds the group in every file's name, such as '(.+)_'."
        )
    return np.array(["/".join(filter(None, match.groups())) or match[0] for match in matches if match])


def _own_folder(path: PurePosixPath, class_name: str) -> str:
    """Return the folders of a file below those of its class and its split."""
    parts = path.parent.parts
    below_class = parts[parts.index(class_name) + 1 :] if class_name in parts else parts
    return "/".join(part for part in below_class if not side_of(part))


def _pairs_of_near_copies(raw: RawData, seen: SeenImages) -> Iterator[np.ndarray]:
    """Yield the pairs of near-copies in each class, as indices into the data's images followed by those of `seen`.

    `seen` holds the images that earlier models used, with black thumbnails where none were kept. Classes are not
    compared with each other. A left arrow is the mirror image of a right arrow, and leaks nothing.
    """
    examples = raw.examples
    is_absent = ~np.isin(seen.digests, examples.digests) & seen.thumbnails.any(axis=(1, 2, 3))
    with Progress("Looking for related images", len(examples)) as progress:
        for label, name in enumerate(raw.class_names):
            own = np.flatnonzero(examples.labels == label)
            earlier = np.flatnonzero(is_absent & (seen.class_names == name))
            rows = np.concatenate([own, len(examples) + earlier])
            thumbnails = np.concatenate([examples.thumbnails[own], seen.thumbnails[earlier]])
            # The search is approximate. Sorting by content makes it find the same pairs whatever the files are called.
            order = np.argsort(np.concatenate([examples.digests[own], seen.digests[earlier]]), kind="stable")
            yield rows[order][near_copies(thumbnails[order])]
            progress.advance(len(own))


def _pairs_of_frames(raw: RawData) -> Iterator[np.ndarray]:
    """Yield the index pairs of neighbouring images, within each class and split, that are frames of one video."""
    examples = raw.examples
    for label in range(len(raw.class_names)):
        for side in np.unique(raw.sides):
            rows = _in_name_order(examples, np.flatnonzero((examples.labels == label) & (raw.sides == side)))
            names = None if examples.file_names is None else examples.file_names[rows].tolist()
            continues = continues_a_run(examples.thumbnails[rows], names)
            yield np.stack([rows[:-1][continues], rows[1:][continues]], axis=1)


def _one_scene_classes(raw: RawData, components: np.ndarray) -> list[int]:
    """Return the classes whose images are all related, which is when they have the same number in `components`.

    No test images could be held out from such a class. That doesn't matter if the source has splits of its own.
    """
    if len(np.unique(raw.sides)) > 1:
        return []
    classes = (raw.examples.labels == label for label in range(len(raw.class_names)))
    return [label for label, own in enumerate(classes) if own.sum() > 1 and len(np.unique(components[own])) == 1]


def _pairs_within_stretches(examples: Split, label: int) -> np.ndarray:
    """Return the pairs that join a class's images into a few stretches of neighbours.

    This is for a class whose images are all related, as the frames of one video are. Any test set then resembles the
    training set, but least so if it is made of long stretches, since they have the fewest ends.
    """
    rows = _in_name_order(examples, np.flatnonzero(examples.labels == label))
    return rows[_pairs_of_equals(np.arange(len(rows)) * _STRETCHES_OF_ONE_SCENE // len(rows))]
