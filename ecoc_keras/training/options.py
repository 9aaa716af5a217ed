"""The options of `train`. This one definition serves Python, the command line and experiment files."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import with_config

from ecoc_keras.backend import Model
from ecoc_keras.coding.codes import CodeLike
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.read_options import ImageSize, Layout
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.settings import Amount, Count, PathLike, PixelChange, Positive, Share, Whole, within
from ecoc_keras.store.runs import RunLike
from ecoc_keras.training.code_kinds import CodeKind
from ecoc_keras.training.optimizers import Optimizer
from ecoc_keras.training.recipes import Precision, Recipe, Schedule

if TYPE_CHECKING:
    type Network = PathLike | Architecture | Model | Callable[..., Model]
    type Matrix = PathLike | CodeLike | CodeKind
else:
    # Checking against these types would start Keras even for a plain name, so the code that reads them checks them.
    Network = Matrix = Any


class HelpGroup(Enum):
    """The groups of options in `--help`, in order. Each has a heading, and may have an introduction."""

    RUN = "Run folder", ""
    DATA = "Data", ""
    MODEL = "Model", ""
    TRAINING = "Training", "Unless an option names another default, the recipe supplies it."
    AUGMENTATION = "Augmentation", "These are random changes to the training images. The recipe supplies the defaults."
    ROBUSTNESS = (
        "Robustness",
        "All but the first two options are for the adversarial and certified recipes, which supply their defaults.",
    )
    PARALLEL = "Parallel work", ""


@dataclass(frozen=True)
class Help:
    """How `--help` shows an option: in which group, with what text, and with what placeholder for its value."""

    group: HelpGroup
    text: str
    metavar: str | None = None


class DataOptions(TypedDict, total=False):
    """Where a data set is, and how its files are read."""

    data_dir: Annotated[
        PathLike | None,
        Help(
            HelpGroup.DATA,
            "Look for a named data set in this folder, which holds its original archives or a tensorflow-datasets "
            "store.",
            "DIR",
        ),
    ]
    image_size: Annotated[
        ImageSize | None,
        Help(
            HelpGroup.DATA,
            "Resize the images to this size, such as 96 or 48x64. Default: their most common size, scaled down to at "
            "most 64 pixels a side (160 for a pretrained network).",
            "SIDE|HxW",
        ),
    ]
    pixel_max: Annotated[
        Positive | None,
        Help(
            HelpGroup.DATA,
            "Treat this pixel value as white, such as 4095 for 12-bit scans. Default: judged from the files.",
        ),
    ]
    labels: Annotated[
        PathLike | None,
        Help(
            HelpGroup.DATA,
            "Read the labels from this CSV of file names and labels, if the images are not in class folders.",
            "FILE",
        ),
    ]
    layout: Annotated[
        Layout | None,
        Help(
            HelpGroup.DATA,
            "With `classes`, the subfolders are always taken as the classes, even if they have names such as train "
            "and test. Default: auto.",
        ),
    ]
    groups: Annotated[
        str | None,
        Help(
            HelpGroup.DATA,
            "Say which images are related, such as photos of one patient, so that they are never divided between "
            "training and testing. Give a regular expression that finds the group in a file's name, a column of the "
            "CSV, `folders` or `none`. Default: near-copies and consecutive video frames are related.",
            "PATTERN|COLUMN|folders|none",
        ),
    ]


class PlaceOptions(TypedDict, total=False):
    """Where the work runs."""

    workers: Annotated[
        Count | None,
        Help(
            HelpGroup.PARALLEL,
            "Work in this many local processes. Default: the number that is fastest on this machine.",
            "N",
        ),
    ]
    scheduler: Annotated[
        str | None, Help(HelpGroup.PARALLEL, "Work on the Dask cluster whose scheduler has this address.", "ADDRESS")
    ]


class ModelOptions(TypedDict, total=False):
    """The options that decide the weights, apart from the data.

    A run's default folder name lists the given options in the order of these keys, so don't reorder them.
    """

    recipe: Annotated[
        str | Recipe | None,
        Help(
            HelpGroup.TRAINING,
            "Start from this named set of defaults. `ecoc-keras list` describes each. Default: the architecture's "
            "own, which for most is `paper` and can take hours to days on a CPU.",
        ),
    ]
    architecture: Annotated[
        Network | None,
        Help(
            HelpGroup.MODEL,
            "Use this network: a name from `ecoc-keras list`, or a .keras file of your own. Default: the one that "
            "MODEL implies.",
            "NAME|FILE",
        ),
    ]
    width: Annotated[
        Annotated[float, within(0, 16, above=True)] | None,
        Help(
            HelpGroup.MODEL,
            "Multiply the numbers of filters and units by this factor, in a small architecture such as compact.",
            "FACTOR",
        ),
    ]
    weights: Annotated[
        PathLike | None,
        Help(
            HelpGroup.MODEL,
            "Read the pretrained weights from this folder. Default: they are downloaded from Hugging Face.",
            "DIR",
        ),
    ]
    pixel_scale: Annotated[
        Positive | None,
        Help(
            HelpGroup.MODEL,
            "Give your own network this value for a white pixel. Default: 255 if the network divides its input by "
            "255, otherwise 1.",
        ),
    ]
    start_from: Annotated[
        RunLike | None,
        Help(
            HelpGroup.MODEL,
            "Start from the weights of this finished run, and keep its code and architecture. DATASET may have gained "
            "images and classes.",
            "RUN",
        ),
    ]
    members: Annotated[
        Count | None,
        Help(
            HelpGroup.MODEL,
            "Train this many separate networks. They divide the code's bits among them, or, with a softmax, are "
            "averaged. Default: usually 4 for an ensemble such as tanhens16, otherwise 1.",
            "N",
        ),
    ]
    code: Annotated[
        Matrix | None,
        Help(
            HelpGroup.MODEL,
            "Use this kind of code, at the length in MODEL's name: hadamard, random, optimised or learned. Or use the "
            "matrix in a .npy or CSV file, with one row for each class. Default: the code that MODEL implies.",
            "KIND|FILE",
        ),
    ]
    activation: Annotated[
        str | Decoding | None,
        Help(
            HelpGroup.MODEL,
            "Apply this function to the logits before they are compared with the codewords. Default: the one that "
            "MODEL implies.",
        ),
    ]
    decoder: Annotated[
        Literal["calibrated", "paper"] | None,
        Help(
            HelpGroup.MODEL,
            "Choose how logits become probabilities: fitted on held-out images, or by the paper's formula. Default: "
            "`paper` for the paper's recipe on its own data sets, otherwise `calibrated`.",
        ),
    ]
    seed: Annotated[
        Whole | None, Help(HelpGroup.TRAINING, "Seed the random choices of training with this number. Default: 0.", "N")
    ]
    epochs: Annotated[Count | None, Help(HelpGroup.TRAINING, "Train for this many epochs.", "N")]
    learning_rate: Annotated[
        Positive | None, Help(HelpGroup.TRAINING, "Use this learning rate at the peak of the schedule.")
    ]
    batch_size: Annotated[Count | None, Help(HelpGroup.TRAINING, "Use this many images in each step.", "N")]
    optimizer: Annotated[
        str | Optimizer | None,
        Help(HelpGroup.TRAINING, "Update the weights with this optimiser. `sgd` has Nesterov momentum of 0.9."),
    ]
    weight_decay: Annotated[
        Amount | None,
        Help(HelpGroup.TRAINING, "Decay the weights at this rate, separately from the gradient, as AdamW does."),
    ]
    weight_clipping: Annotated[
        Annotated[float, within(1, above=True)] | None,
        Help(
            HelpGroup.TRAINING,
            "After each step, clip each kernel's weights to this multiple of their root mean square, such as 1.5. A "
            "flipped bit then changes a weight less. Default: no clipping.",
            "FACTOR",
        ),
    ]
    schedule: Annotated[
        Schedule | None, Help(HelpGroup.TRAINING, "Choose how the learning rate changes during training.")
    ]
    loss: Annotated[
        str | Criterion | None,
        Help(
            HelpGroup.TRAINING,
            "Minimise this loss. `decoded` and `smoothed` need one network that outputs all of the code's bits.",
        ),
    ]
    augment: Annotated[
        bool | None,
        Help(
            HelpGroup.AUGMENTATION,
            "With --no-augment, the recipe's augmentation is dropped, and only the options that you give here apply.",
        ),
    ]
    noise: Annotated[
        Amount | None,
        Help(
            HelpGroup.AUGMENTATION,
            "Add Gaussian noise with this standard deviation to each pixel. Pixels run from 0 to 1.",
            "SIGMA",
        ),
    ]
    smoothing: Annotated[
        Positive | None,
        Help(
            HelpGroup.ROBUSTNESS,
            "Train on Gaussian noise with this standard deviation, to prepare for `certify --method smoothing`.",
            "SIGMA",
        ),
    ]
    blend: Annotated[
        Share | None,
        Help(
            HelpGroup.AUGMENTATION,
            "Mix another, randomly chosen training image into each image, with this weight from 0 to 1.",
            "SHARE",
        ),
    ]
    rotate: Annotated[
        Annotated[float, within(0, 180)] | None,
        Help(HelpGroup.AUGMENTATION, "Rotate each image by up to this many degrees.", "DEGREES"),
    ]
    shift: Annotated[
        Whole | None, Help(HelpGroup.AUGMENTATION, "Shift each image by up to this many pixels.", "PIXELS")
    ]
    flip: Annotated[bool | None, Help(HelpGroup.AUGMENTATION, "Mirror half of the images from left to right.")]
    erase: Annotated[
        Whole | None,
        Help(
            HelpGroup.AUGMENTATION,
            "Cover a random square of each image with grey. The square's side has this many pixels.",
            "PIXELS",
        ),
    ]
    crop: Annotated[
        Annotated[float, within(0, 0.9)] | None,
        Help(
            HelpGroup.AUGMENTATION,
            "Train on a random window on each image, whose side is larger or smaller by up to this share, such as 0.1.",
            "SHARE",
        ),
    ]
    brightness: Annotated[
        Amount | None,
        Help(
            HelpGroup.AUGMENTATION,
            "Change each image's exposure by up to this share, and its gamma by up to half of that. With 1, the "
            "exposure may be doubled or halved.",
            "SHARE",
        ),
    ]
    colour: Annotated[
        Amount | None,
        Help(HelpGroup.AUGMENTATION, "Strengthen or weaken each colour by up to this share, such as 0.1.", "SHARE"),
    ]
    views: Annotated[
        Count | None,
        Help(
            HelpGroup.AUGMENTATION,
            "In the transfer recipe, learn from this many versions of each image. The first is the image itself, and "
            "the others are augmented. Default: up to 6, with fewer for more images.",
            "N",
        ),
    ]
    balance: Annotated[
        bool | None,
        Help(
            HelpGroup.TRAINING,
            "Give rare classes as much weight as common ones. Default: on if one class has more than twice as many "
            "images as another.",
        ),
    ]
    precision: Annotated[
        Precision | None,
        Help(HelpGroup.TRAINING, "With `mixed`, training computes in bfloat16 if the hardware supports it."),
    ]
    validation: Annotated[
        Annotated[float, within(0, 0.5)] | None,
        Help(
            HelpGroup.TRAINING,
            "Hold out this share of the training images, to calibrate the probabilities and to choose a robust "
            "recipe's best epoch.",
            "SHARE",
        ),
    ]
    profile: Annotated[
        str | None,
        Help(
            HelpGroup.TRAINING,
            "Take the defaults for network size, augmentation and attack budget from this kind of data: mnist, "
            "cifar10, grey or colour. Default: the one that matches DATASET.",
            "NAME",
        ),
    ]
    eps: Annotated[
        PixelChange | None,
        Help(
            HelpGroup.ROBUSTNESS,
            "Set the attack budget that the model is trained for and evaluated at. It is the most that an attacker "
            "may change each pixel, on a scale from 0 to 1. Default: 0.3 with the mnist profile, otherwise 8/255.",
        ),
    ]
    training_eps: Annotated[
        PixelChange | None,
        Help(HelpGroup.ROBUSTNESS, "Use this budget during training. It is usually a little above --eps."),
    ]
    eps_ramp: Annotated[
        Share | None,
        Help(HelpGroup.ROBUSTNESS, "Let the budget grow from zero during this share of training.", "SHARE"),
    ]
    attack_steps: Annotated[
        Count | None, Help(HelpGroup.ROBUSTNESS, "Attack each training image with this many steps.", "N")
    ]
    clean_weight: Annotated[
        Share | None,
        Help(
            HelpGroup.ROBUSTNESS,
            "In the certified recipe, end with this weight on the ordinary loss, and the rest on the loss of the "
            "worst-case bounds.",
            "SHARE",
        ),
    ]
    joint_bound: Annotated[
        bool | None,
        Help(
            HelpGroup.ROBUSTNESS,
            "In the certified recipe, bound the bits of a tanh code together, as `certify` does, and not one by one.",
        ),
    ]
    weight_averaging: Annotated[
        Annotated[float, within(0, 0.999)] | None,
        Help(
            HelpGroup.TRAINING,
            "Save a running average of the weights, and not the last ones. Each epoch keeps this share of the average "
            "so far, such as 0.9.",
            "SHARE",
        ),
    ]


@with_config(extra="forbid")  # Pydantic would otherwise drop a misspelt option without a word.
class TrainOptions(ModelOptions, DataOptions, PlaceOptions, total=False):
    """All keyword arguments of `train`. A value of None means the same as leaving the option out."""

    out: Annotated[
        PathLike | None,
        Help(
            HelpGroup.RUN,
            "Save the run in this folder. Default: a folder under runs/ that is named after the data set, the model "
            "and the options.",
            "RUN",
        ),
    ]
    snapshots: Annotated[
        Count | None, Help(HelpGroup.RUN, "Also keep the model of every Nth epoch, as a run inside this one.", "N")
    ]
    overwrite: Annotated[
        bool,
        Help(
            HelpGroup.RUN, "Replace the run that is already in the folder. It is kept until the new one has finished."
        ),
    ]
