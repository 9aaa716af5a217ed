"""Training batches, made on the device inside the compiled loop. None of this is part of the saved model."""

import math

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.data.profiles import Augmentation
from ecoc_keras.data.resizing import LUMINANCE

_ANY_WAY_UP = Augmentation(degrees=180, shift=1 / 8, as_released=True)


def _floats(pool: Tensor, rows: Tensor) -> Tensor:
    return ops.cast(ops.take(pool, rows, axis=0), "float32") / 255


def augment(
    pool: Tensor,
    rows: Tensor,
    turns: Tensor,
    settings: Augmentation,
    seed: keras.random.SeedGenerator,
    grey: bool = False,
) -> Tensor:
    """These rows of the bytes in `pool`: moved, partly erased, with noise, blended with other rows, and clipped.

    `turns` counts up by one each time that an image is used.
    """
    if len(pool.shape) == 2:  # features, which were computed from images that had their augmentation
        return ops.take(pool, rows, axis=0)
    batch = _floats(pool, rows)
    if grey and batch.shape[-1] == 3:
        batch = ops.matmul(batch, LUMINANCE[:, None])
    mirror, angle, across, down, left, top, partner = ops.unstack(keras.random.uniform((7, rows.shape[0]), seed=seed))
    if settings.as_released:
        batch = _noised(batch, settings, seed)
    if settings.flip:
        mirrored = turns % 2 == 1 if settings.flips_alternate else mirror < 0.5
        batch = ops.where(mirrored[:, None, None, None], ops.flip(batch, 2), batch)
    if settings.degrees or settings.shift:
        batch = _moved(batch, settings, 2 * angle - 1, across, down)
    if settings.erase:
        inside = (
            _within(batch.shape[1], settings.erase, top)[:, :, None]
            & _within(batch.shape[2], settings.erase, left)[:, None]
        )
        batch = ops.where(inside[..., None], 0.5, batch)
    if not settings.as_released:
        batch = _noised(batch, settings, seed)
    if settings.blend:
        if settings.as_released:
            others = _tossed(ops.take(batch, ops.argsort(partner), axis=0), seed)
        else:
            others = _floats(pool, _below(partner, ops.shape(pool)[0]))
        batch = (1 - settings.blend) * batch + settings.blend * others
    return ops.clip(batch, 0, 1)


def _noised(batch: Tensor, settings: Augmentation, seed: keras.random.SeedGenerator) -> Tensor:
    return batch + settings.noise * keras.random.normal(batch.shape, seed=seed) if settings.noise else batch


def _tossed(batch: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
    """What the authors' scripts blend in."""
    angle, across, down = ops.unstack(keras.random.uniform((3, batch.shape[0]), seed=seed))
    return ops.clip(_moved(batch, _ANY_WAY_UP, 2 * angle - 1, across, down), 0, 1)


def _below(uniform: Tensor, limit: Tensor) -> Tensor:
    return ops.minimum(ops.cast(uniform * ops.cast(limit, "float32"), "int32"), limit - 1)


def _within(length: int, share: float, uniform: Tensor) -> Tensor:
    """For each image, the places along one side that its erased patch covers."""
    size = round(share * length)
    places = ops.arange(length) - _below(uniform, length - size + 1)[:, None]
    return (places >= 0) & (places < size)


def _moved(batch: Tensor, settings: Augmentation, turn: Tensor, across: Tensor, down: Tensor) -> Tensor:
    _, height, width, _ = batch.shape
    # Whole pixels: a fraction would blur every image.
    reaches = (round(settings.shift * side) for side in (width, height))
    shift_x, shift_y = (
        ops.cast(_below(u, 2 * r + 1) - r, "float32") for u, r in zip((across, down), reaches, strict=True)
    )
    angle = turn * math.radians(settings.degrees)
    cos, sin, zero = ops.cos(angle), ops.sin(angle), ops.zeros_like(angle)
    middle_x, middle_y = (width - 1) / 2, (height - 1) / 2
    from_x = (cos, -sin, middle_x - cos * middle_x + sin * middle_y + shift_x)
    from_y = (sin, cos, middle_y - sin * middle_x - cos * middle_y + shift_y)
    transforms = ops.stack([*from_x, *from_y, zero, zero], axis=1)
    if settings.as_released:  # interpolating would smooth the noise that is there already
        return ops.image.affine_transform(batch, transforms, "nearest", "constant", 0.5)
    return ops.image.affine_transform(batch, transforms, "bilinear" if settings.degrees else "nearest", "nearest")
