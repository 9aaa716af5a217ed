"""Defaults that suit a kind of data: network size, augmentation, epochs and attack budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from ecoc_keras.errors import unknown


@dataclass(frozen=True)
class Augmentation:
    noise: float = 0.0
    blend: float = 0.0
    degrees: float = 0.0
    shift: float = 0.0  # as a share of the image's side
    flip: bool = False

    def __str__(self) -> str:
        parts = [
            self.degrees and f"rotation {self.degrees:g} degrees",
            self.shift and f"shift {self.shift:.1%}",
            self.flip and "horizontal flips",
            self.noise and f"noise {self.noise:g}",
            self.blend and f"blending {self.blend:g}",
        ]
        return ", ".join(part for part in parts if part) or "none"


@dataclass(frozen=True)
class Profile:
    name: str
    deep: bool  # the paper's CIFAR-10 sizes, rather than its MNIST ones
    augmentation: Augmentation
    paper_epochs: int
    quick_epochs: int
    eps: float
    l2_eps: float
    pgd_steps: int

    def budget(self, norm: str) -> float:
        return self.eps if norm == "linf" else self.l2_eps


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("mnist", False, Augmentation(0.3, 0.3), 150, 10, 0.3, 2.0, 500),
        Profile("cifar10", True, Augmentation(0.032, 0.032, 15, 4 / 32, True), 400, 6, 8 / 255, 0.5, 200),
        # No flips for data that we know nothing about: they would merge classes such as "left" and "right".
        Profile("grey", False, Augmentation(0.032, 0.032, 0, 1 / 28), 150, 10, 8 / 255, 0.5, 200),
        Profile("colour", True, Augmentation(0.032, 0.032, 15, 4 / 32), 400, 6, 8 / 255, 0.5, 200),
    )
}


def find_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]


def guess_profile(image_shape: Sequence[int]) -> str:
    return "grey" if image_shape[-1] == 1 else "colour"
