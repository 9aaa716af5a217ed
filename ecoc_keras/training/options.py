"""The options of `train`: one definition for Python, the command and experiment files."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import Field

from ecoc_keras.backend import Model
from ecoc_keras.coding.codes import CodeLike
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.reading import ImageSize, Layout
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.settings import Amount, Count, PathLike, PixelChange, Positive, Share, Whole, within
from ecoc_keras.store.runs import RunLike
from ecoc_keras.training.optimizers import Optimizer
from ecoc_keras.training.recipes import Precision, Recipe, Schedule

if TYPE_CHECKING:
    type Network = PathLike | Architecture | Model | Callable[..., Model]
    type Matrix = PathLike | CodeLike
else:
    Network = Matrix = Any  # checked where they are read, which for a name needn't start Keras


def _help(text: str, metavar: str = "") -> Any:
    return Field(description=text, title=metavar)


class DataOptions(TypedDict, total=False):
    data_dir: Annotated[PathLike | None, _help("Where the data is: archives, or a tensorflow-datasets store.", "DIR")]
    image_size: Annotated[
        ImageSize | None, _help("[default: the commonest, at most 64 a side; resnet18: 160]", "SIDE|HxW")
    ]
    pixel_max: Annotated[Positive | None, _help("The value that means white, such as 4095 for 12 bits.")]
    labels: Annotated[PathLike | None, _help("A CSV of file names and labels, for a folder without classes.", "FILE")]
    layout: Annotated[Layout | None, _help("`classes` takes a folder's subfolders for the classes, unasked.")]
    groups: Annotated[
        str | None,
        _help(
            "Which images are related, and so stay on one side of a split: a regular expression that finds the group "
            "in a file's name, a CSV column, `folders` or `none`. Default: near-copies and runs of frames.",
            "PATTERN|COLUMN|folders|none",
        ),
    ]


class PlaceOptions(TypedDict, total=False):
    workers: Annotated[Count | None, _help("Local processes. [default: the fastest for this machine]")]
    scheduler: Annotated[str | None, _help("Work on this Dask cluster.", "ADDRESS")]


class ModelOptions(TypedDict, total=False):
    """What decides the weights."""

    recipe: Annotated[str | Recipe | None, _help("[default: the architecture's; mostly paper]")]
    architecture: Annotated[Network | None, _help("A name from `ecoc-keras list`, or your own network.", "NAME|FILE")]
    width: Annotated[
        Annotated[float, within(0, 16, above=True)] | None, _help("A factor on a small network's filters and units.")
    ]
    weights: Annotated[PathLike | None, _help("resnet18's, in a folder. [default: from Hugging Face]", "DIR")]
    pixel_scale: Annotated[Positive | None, _help("255 if your network expects that for white. [default: as it shows]")]
    start_from: Annotated[RunLike | None, _help("Begin with the weights of this finished run.", "RUN")]
    members: Annotated[Count | None, _help("Networks that share out the bits, or that a softmax averages.")]
    code: Annotated[Matrix | None, _help("Your own code matrix, as .npy or CSV: a row for each class.", "FILE")]
    activation: Annotated[str | Decoding | None, _help("The decoder's. [default: the model's]")]
    decoder: Annotated[
        Literal["calibrated", "paper"] | None, _help("[default: calibrated, but the paper's where all else is]")
    ]
    seed: Annotated[Whole | None, _help("[default: 0]")]
    epochs: Annotated[Count | None, _help("[default, here and below: the recipe's]")]
    learning_rate: Annotated[Positive | None, _help("At its peak.")]
    batch_size: Annotated[Count | None, _help("Images in a step.")]
    optimizer: Annotated[str | Optimizer | None, _help("sgd has Nesterov momentum 0.9.")]
    weight_decay: Annotated[Amount | None, _help("Decoupled from the gradient, as in AdamW.")]
    schedule: Annotated[Schedule | None, _help("Of the learning rate.")]
    loss: Annotated[str | Criterion | None, _help("decoded and smoothed need a single network.")]
    augment: Annotated[bool | None, _help("--no-augment starts from none, in place of the recipe's.")]
    noise: Annotated[Amount | None, _help("The standard deviation of Gaussian noise on each pixel.")]
    smoothing: Annotated[Positive | None, _help("Train for `certify --method smoothing` with this noise.", "SIGMA")]
    blend: Annotated[Share | None, _help("The weight of a random training image that is mixed in.")]
    rotate: Annotated[Annotated[float, within(0, 180)] | None, _help("By up to this many degrees.")]
    shift: Annotated[Whole | None, _help("By up to this many pixels.")]
    flip: Annotated[bool | None, _help("Mirror half of the images, left to right.")]
    erase: Annotated[Whole | None, _help("Paint a random square of this many pixels a side grey.")]
    balance: Annotated[bool | None, _help("Make up for rare classes. [default: if one has twice another's images]")]
    precision: Annotated[Precision | None, _help("mixed trains in bfloat16 where the hardware has it.")]
    validation: Annotated[Annotated[float, within(0, 0.5)] | None, _help("The share of training images to hold out.")]
    profile: Annotated[str | None, _help("Network size, augmentation and budget. [default: by data]")]
    eps: Annotated[PixelChange | None, _help("The L-inf budget to train and evaluate for. [default: the profile's]")]
    training_eps: Annotated[PixelChange | None, _help("Robust recipes: the budget in training, a little above eps.")]
    eps_ramp: Annotated[Share | None, _help("Robust recipes: the share of training over which the budget grows.")]
    attack_steps: Annotated[Count | None, _help("Robust recipes: the steps of the attack on each training image.")]
    clean_weight: Annotated[
        Share | None, _help("The certified recipe: the final weight of the loss on the images, beside that on bounds.")
    ]
    weight_averaging: Annotated[
        Annotated[float, within(0, 0.999)] | None,
        _help("Save a running average of the weights, of which each epoch keeps this share, such as 0.9.", "SHARE"),
    ]


class TrainOptions(ModelOptions, DataOptions, PlaceOptions, total=False):
    out: Annotated[PathLike | None, _help("[default: a folder of its own under runs/]", "RUN")]
    snapshots: Annotated[Count | None, _help("Keep the model of every Nth epoch, as a run inside this one.", "N")]
    overwrite: Annotated[bool, _help("Replace the run that is there, once the new one is finished.")]
