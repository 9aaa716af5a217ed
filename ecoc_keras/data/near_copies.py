"""Finding near-copies: images that show the same picture, though re-encoded, resized, brightened, flipped or turned.

Each thumbnail is sampled along rings about its centre, and each ring is Fourier transformed. Turning or flipping the
image then changes only the phases of these spectra. So their magnitudes find a few likely copies of each image
quickly, and only those are compared with it at every angle.
"""

from functools import cache

import numpy as np

from ecoc_keras.data.resizing import LUMINANCE, THUMBNAIL_SHAPE

# An image's copies are those of its neighbours that are this many times nearer than the next neighbour. A fixed
# distance would not do: two handwritten ones are closer together than a photograph and its JPEG copy.
_GAP = 3.0
# Distances are between vectors of length one. A distance below the least is only rounding. Images that are further
# apart than the most are different pictures, however far away all others are.
_LEAST_DISTANCE, _MOST_DISTANCE = 0.02, 0.25
_NEIGHBOURS = 32  # Each image is compared with this many likely copies.
_COPIES_ALWAYS_ALLOWED = 3
_SEARCH_DIMENSIONS = 12
_FREQUENCIES = 8
_TRIED_ANGLES = 72
_IMAGES_AT_A_TIME = 512
# Colours are compared as brightness and two differences. The differences count for less, since JPEG blurs them.
_COLOUR_AXES = np.array([LUMINANCE, (0.15, -0.15, 0), (0.075, 0.075, -0.15)], np.float32)


def near_copies(thumbnails: np.ndarray) -> np.ndarray:
    """Return pairs of indices, of shape (pairs, 2), whose thumbnails show the same picture.

    Each image's neighbours are sorted by distance. Its copies are those that come before a large jump in that distance.
    """
    if len(thumbnails) < 3:
        return np.zeros((0, 2), int)
    spectra = _ring_spectra(thumbnails)
    candidates = _likely_copies(spectra)
    # If all images of a class but one look alike, there is a gap before that one. So that this doesn't make copies of
    # all the others, an image's copies must be fewer than half of its class.
    most_copies = max(_COPIES_ALWAYS_ALLOWED, len(spectra) // 2 - 1)
    pairs = []
    for start in range(0, len(spectra), _IMAGES_AT_A_TIME):
        rows = np.arange(start, min(start + _IMAGES_AT_A_TIME, len(spectra)))
        others = candidates[rows]
        distances = np.where(others == rows[:, None], -1, _distances(spectra[rows], spectra[others]))
        order = distances.argsort(axis=1)[:, 1:]  # The nearest is the image itself.
        distances, others = np.take_along_axis(distances, order, 1), np.take_along_axis(others, order, 1)
        nearer, farther = distances[:, :-1], distances[:, 1:]
        is_gap = (farther > _GAP * np.maximum(nearer, _LEAST_DISTANCE)) & (nearer < _MOST_DISTANCE)
        is_gap[:, most_copies:] = False
        before_a_gap = np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]
        image, neighbour = np.nonzero(before_a_gap)
        pairs.append(np.stack([rows[image], others[image, neighbour]], axis=1))
    return np.concatenate(pairs)


def _likely_copies(spectra: np.ndarray) -> np.ndarray:
    """Return for each image the indices of the few images, itself among them, that are worth comparing it with.

    `spectra` are Fourier transforms along rings about each image's centre. Turning or flipping keeps their magnitudes.
    """
    if len(spectra) <= _NEIGHBOURS + 1:
        return np.tile(np.arange(len(spectra)), (len(spectra), 1))
    from scipy.spatial import KDTree

    magnitudes = np.abs(spectra).reshape(len(spectra), -1)
    magnitudes -= magnitudes.mean(axis=0)
    # A tree search is fast only in a few dimensions, so it runs on the principal components.
    _, axes = np.linalg.eigh(magnitudes.T @ magnitudes)
    points = magnitudes @ axes[:, -_SEARCH_DIMENSIONS:]
    return KDTree(points).query(points, _NEIGHBOURS + 1, eps=1)[1]


@cache
def _ring_transform() -> np.ndarray:
    """Return the matrix (pixels, rings, frequencies) that takes Fourier transforms along circles about the centre."""
    from scipy.ndimage import map_coordinates

    side = THUMBNAIL_SHAPE[0]
    # The outermost pixels are left out, since they blend in the corners, which turning an image replaces.
    radii, angles = np.arange(0.75, side / 2 - 1, 1.0), np.linspace(0, 2 * np.pi, 4 * _FREQUENCIES, endpoint=False)
    places = (side - 1) / 2 + np.stack([np.outer(radii, np.sin(angles)), np.outer(radii, np.cos(angles))])
    rings = np.stack([map_coordinates(pixel, places, order=1) for pixel in np.eye(side**2).reshape(-1, side, side)])
    # The weights make distances between spectra equal to distances between the images' discs.
    weights = np.sqrt(radii[:, None] * np.where(np.arange(_FREQUENCIES) == 0, 1, 2))
    return (np.fft.rfft(rings)[..., :_FREQUENCIES] * weights).astype(np.complex64)


def _ring_spectra(thumbnails: np.ndarray) -> np.ndarray:
    """Return the Fourier transforms along rings about each image's centre, without its brightness and contrast.

    The shape is (images, rings of all colours, frequencies). The corners are not read, since turning replaces them.
    """
    transform = _ring_transform()
    colours = (thumbnails.reshape(len(thumbnails), -1, 3) @ (_COLOUR_AXES.T / 255)).transpose(0, 2, 1)
    share_of_disc = transform[..., 0].real.sum(axis=1) / transform[..., 0].real.sum()
    colours = (colours - (colours @ share_of_disc)[..., None]).reshape(-1, len(transform))
    spectra = (colours @ transform.reshape(len(transform), -1)).reshape(len(thumbnails), -1, _FREQUENCIES)
    # The spectra of a nearly blank image are not scaled up, because its noise would then look like a picture.
    return spectra / np.maximum(np.linalg.norm(spectra, axis=(1, 2), keepdims=True), 1)


def _distances(spectra: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the distance from each image to each of its candidates, turned and flipped to fit it best.

    Both come as Fourier transforms along rings about the centre, with the axes image (n), candidate (k), ring (r) and
    frequency (f). A turn then only shifts their phases, and a flip conjugates them.
    """
    angles = np.linspace(0, 2 * np.pi, _TRIED_ANGLES, endpoint=False)
    turns = np.exp(1j * np.outer(np.arange(_FREQUENCIES), angles)).astype(np.complex64)
    as_it_is, flipped = (
        (np.einsum("nrf,nkrf->nkf", each, candidates) @ turns).real.max(axis=2) for each in (spectra.conj(), spectra)
    )
    lengths = (np.abs(spectra) ** 2).sum(axis=(1, 2))[:, None] + (np.abs(candidates) ** 2).sum(axis=(2, 3))
    return np.sqrt(np.maximum(lengths - 2 * np.maximum(as_it_is, flipped), 0))
