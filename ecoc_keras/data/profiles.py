"""Defaults that suit a kind of data: network size, augmentation, epochs and attack budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from ecoc_keras.errors import unknown
from ecoc_keras.settings import Amount, Settings, Share, within


class Augmentation(Settings):
    noise: Amount = 0.0
    blend: Share = 0.0
    degrees: Annotated[float, within(0, 180)] = 0.0
    shift: Share = 0.0  # as a share of the image's side
    flip: bool = False
    flips_alternate: bool = False  # from epoch to epoch, which shows both sides sooner than chance does
    erase: Share = 0.0  # the side of a grey patch, as a share of the image's
    as_released: Literal[True] | None = None  # in the order of the authors' scripts, and with their kind of blending

    def __str__(self) -> str:
        parts = [
            self.degrees and f"rotation {self.degrees:g} degrees",
            self.shift and f"shift {self.shift:.1%}",
            self.flip and "horizontal flips",
            self.erase and f"erasing {self.erase:.0%}",
            self.noise and f"noise {self.noise:g}",
            self.blend and f"blending {self.blend:g}",
            self.as_released and "as in the authors' scripts",
        ]
        return ", ".join(part for part in parts if part) or "none"


@dataclass(frozen=True)
class Profile:
    name: str
    sizes: str  # which of the paper's two data sets the network sizes are taken from
    augmentation: Augmentation
    paper_epochs: int
    quick_epochs: int
    fast_epochs: int
    eps: float
    l2_eps: float
    pgd_steps: int
    uniform_noise: float = 0.1  # how far the noise of the authors' attack script reaches


_SMALL_NOISE = Augmentation(noise=0.032, blend=0.032)
_PHOTOS = _SMALL_NOISE.but(degrees=15, shift=4 / 32)
PROFILES = {
    profile.name: profile
    for profile in (
        Profile("mnist", "mnist", Augmentation(noise=0.3, blend=0.3), 150, 10, 2, 0.3, 2.0, 500, 1.0),
        Profile("cifar10", "cifar10", _PHOTOS.but(flip=True), 400, 6, 8, 8 / 255, 0.5, 200),
        # No flips for data that we know nothing about: they would merge classes such as "left" and "right".
        Profile("grey", "mnist", _SMALL_NOISE.but(shift=1 / 28), 150, 10, 2, 8 / 255, 0.5, 200),
        Profile("colour", "cifar10", _PHOTOS, 400, 6, 8, 8 / 255, 0.5, 200),
    )
}


def find_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]


def guess_profile(image_shape: Sequence[int]) -> str:
    return "grey" if image_shape[-1] == 1 else "colour"
