"""Profiles: the defaults that suit a kind of images, for network size, augmentation, epochs and attack budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from ecoc_keras.errors import unknown
from ecoc_keras.settings import Amount, Settings, Share, within


class Augmentation(Settings):
    """The random changes that are made to each training image. By default there are none.

    Attributes:
        noise: The standard deviation of the Gaussian noise on each pixel.
        blend: The weight of another training image that is mixed in.
        degrees: The largest rotation, in either direction.
        shift: The largest shift, as a share of the image's side.
        flip: Whether half of the images are mirrored from left to right.
        flips_alternate: Whether an image is mirrored every second time that it is used, and not at random. The network
            then sees both sides sooner.
        erase: The side of a grey patch that is painted on the image, as a share of the image's side.
        crop: Each image is replaced by a window on it, whose side is larger or smaller by up to this share, and whose
            middle is off by up to half of this share.
        brightness: The exposure changes by a factor of up to 1 plus this, and the gamma by up to 1 plus half of this.
        colour: Each colour channel is made stronger or weaker by a factor of up to 1 plus this.
        as_released: Whether to follow the scripts that the paper's authors released. They add the noise first, and
            blend in an image of the same batch that is turned by any angle.
    """

    noise: Amount = 0.0
    blend: Share = 0.0
    degrees: Annotated[float, within(0, 180)] = 0.0
    shift: Share = 0.0
    flip: bool = False
    flips_alternate: bool = False
    erase: Share = 0.0
    crop: Annotated[float, within(0, 0.9)] = 0.0
    brightness: Amount = 0.0
    colour: Amount = 0.0
    as_released: Literal[True] | None = None

    def __str__(self) -> str:
        parts = [
            self.degrees and f"rotation {self.degrees:g} degrees",
            self.shift and f"shift {self.shift:.1%}",
            self.crop and f"cropping {self.crop:.0%}",
            self.flip and "horizontal flips",
            self.brightness and f"brightness {self.brightness:.0%}",
            self.colour and f"colour {self.colour:.0%}",
            self.erase and f"erasing {self.erase:.0%}",
            self.noise and f"noise {self.noise:g}",
            self.blend and f"blending {self.blend:g}",
            self.as_released and "as in the authors' scripts",
        ]
        return ", ".join(part for part in parts if part) or "none"


@dataclass(frozen=True)
class Profile:
    """The defaults for one kind of images. Recipes, architectures and attacks take theirs from it.

    Attributes:
        name: The name that `--profile` takes, and that a run stores.
        sizes: "mnist" or "cifar10", whichever of the paper's data sets the network sizes are taken from.
        augmentation: The augmentation that recipes start from.
        paper_epochs: The number of epochs in the `paper` recipe.
        quick_epochs: The number of epochs in the `quick` recipe.
        fast_epochs: The least number of epochs in the `fast` recipe.
        eps: The attacker's budget in the L-inf norm, for pixels in [0, 1].
        l2_eps: The attacker's budget in the L2 norm.
        pgd_steps: The number of steps in the paper's PGD attack.
        uniform_noise: The reach of the uniform noise in the authors' attack script.
    """

    name: str
    sizes: str
    augmentation: Augmentation
    paper_epochs: int
    quick_epochs: int
    fast_epochs: int
    eps: float
    l2_eps: float
    pgd_steps: int
    uniform_noise: float = 0.1


_SMALL_NOISE = Augmentation(noise=0.032, blend=0.032)
_PHOTOS = _SMALL_NOISE.but(degrees=15, shift=4 / 32)
_MNIST = Profile(
    name="mnist",
    sizes="mnist",
    augmentation=Augmentation(noise=0.3, blend=0.3),
    paper_epochs=150,
    quick_epochs=10,
    fast_epochs=2,
    eps=0.3,
    l2_eps=2.0,
    pgd_steps=500,
    uniform_noise=1.0,
)
_CIFAR10 = Profile(
    name="cifar10",
    sizes="cifar10",
    augmentation=_PHOTOS.but(flip=True),
    paper_epochs=400,
    quick_epochs=6,
    fast_epochs=8,
    eps=8 / 255,
    l2_eps=0.5,
    pgd_steps=200,
)
# These two are for data that we know nothing about. They have no flips, which would merge classes such as "left" and
# "right".
_COLOUR = replace(_CIFAR10, name="colour", augmentation=_PHOTOS)
_GREY = Profile(
    name="grey",
    sizes="mnist",
    augmentation=_SMALL_NOISE.but(shift=1 / 28),
    paper_epochs=150,
    quick_epochs=10,
    fast_epochs=2,
    eps=8 / 255,
    l2_eps=0.5,
    pgd_steps=200,
)
PROFILES = {profile.name: profile for profile in (_MNIST, _CIFAR10, _GREY, _COLOUR)}


def find_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]


def guess_profile(image_shape: Sequence[int]) -> str:
    """Return the name of the profile for data of which only the shape (height, width, channels) is known."""
    return "grey" if image_shape[-1] == 1 else "colour"
