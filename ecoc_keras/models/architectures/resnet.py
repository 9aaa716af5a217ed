"""ResNet-18 (He et al., 2016), with timm's ImageNet weights (Wightman et al., 2021).

The weights come from Hugging Face, or from a file that the user gives. Only safetensors files are opened, because those
can hold no code.
"""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from ecoc_keras import files
from ecoc_keras.backend import Tensor, layers
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers
from ecoc_keras.progress import say
from ecoc_keras.settings import Whole

_REPOSITORY, _FILE = "timm/resnet18.a1_in1k", "model.safetensors"
_TIMEOUT_SECONDS = 5
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# Images of this size take half the work of the 224 pixels that the network was trained at.
_SIDE = 160


class ResNet18(BuiltIn):
    """A pretrained ResNet-18 with a new last layer.

    Attributes:
        least_side: An image whose longer side is below this is enlarged to it inside the model.
        digest: A hash of the pretrained weights, which tells runs that started from different ones apart.
        weights: The pretrained weights, by their names in PyTorch. A run keeps them in a file, not with its settings.
    """

    name = "resnet18"
    description = "a network pretrained on ImageNet: the best start for a few photographs"
    recipe = "transfer"
    longest_side = _SIDE

    least_side: Whole = _SIDE
    digest: str = ""
    weights: dict[str, np.ndarray] = Field(default={}, exclude=True, repr=False)

    def prepared(self, weights: Path | None, *, size_is_given: bool) -> Self:
        """Return a copy that holds the pretrained weights. It won't enlarge images whose size the user chose."""
        arrays = self.weights if self.weights and not weights else _read_weights(weights or download_weights())
        digest = hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()[:16]
        return self.but(weights=arrays, digest=digest, least_side=0 if size_is_given else self.least_side)

    @property
    def members_share_a_start(self) -> bool:
        return True

    def keep(self, folder: Path) -> None:
        files.write_arrays(folder / "architecture" / "pretrained.npz", self.weights, compress=False)

    def restored(self, folder: Path) -> Self:
        """Return a copy that holds the pretrained weights which are kept in this run's folder."""
        path = folder / "architecture" / "pretrained.npz"
        try:
            return self.but(weights=files.read_arrays(path))
        except files.UNREADABLE as error:
            raise files.damaged(path, error, "Restore it from a copy, or train again.") from error

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Make the images like ImageNet's in colour, size and scale, and apply the ResNet with a new last layer."""
        from ecoc_keras.graphs.layers import Enlarge

        x = layers.Concatenate()([images] * 3) if images.shape[-1] == 1 else images
        height, width = member.image_shape[:2]
        growth = self.least_side / max(height, width)
        if growth > 1:
            x = Enlarge(round(growth * height), round(growth * width), dtype="float32")(x)
        x = layers.Rescaling((1 / _IMAGENET_DEVIATION).tolist(), (-_IMAGENET_MEAN / _IMAGENET_DEVIATION).tolist())(x)

        x = layers.Activation("relu")(self._conv_and_norm(x, "conv1", "bn1", 64, 7, 2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        for stage, filters in enumerate((64, 128, 256, 512), 1):
            x = self._residual_block(x, f"layer{stage}.0", filters, 1 if stage == 1 else 2)
            x = self._residual_block(x, f"layer{stage}.1", filters, 1)
        return SeededLayers(member, gain=0.2).dense(layers.GlobalAveragePooling2D()(x), member.bits)

    def _residual_block(self, x: Tensor, name: str, filters: int, stride: int) -> Tensor:
        inner = layers.Activation("relu")(self._conv_and_norm(x, f"{name}.conv1", f"{name}.bn1", filters, 3, stride))
        inner = self._conv_and_norm(inner, f"{name}.conv2", f"{name}.bn2", filters, 3, 1)
        if stride > 1:
            x = self._conv_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, stride)
        return layers.Activation("relu")(layers.Add()([x, inner]))

    def _conv_and_norm(self, x: Tensor, conv: str, norm: str, filters: int, size: int, stride: int) -> Tensor:
        """Apply a pretrained convolution and its batch normalisation, whose names in PyTorch are `conv` and `norm`."""
        kernel = self._pretrained_weight(f"{conv}.weight", (filters, x.shape[-1], size, size)).transpose(2, 3, 1, 0)
        norm_names = ("weight", "bias", "running_mean", "running_var")
        norm_weights = [self._pretrained_weight(f"{norm}.{name}", (filters,)) for name in norm_names]
        # With a stride, Keras's "same" pads one side only, where PyTorch pads both.
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        padding = "valid" if stride > 1 else "same"
        convolution = layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="zeros")
        normalisation = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        x = normalisation(convolution(x))
        convolution.set_weights([kernel])
        normalisation.set_weights(norm_weights)
        return x

    def _pretrained_weight(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.weights or self.weights[name].shape != shape:
            raise _not_resnet18(f"they lack a {name} of shape {shape}")
        return self.weights[name]


def download_weights() -> Path:
    """Return the file of pretrained weights in Hugging Face's cache, and download it first if it isn't there."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(_REPOSITORY, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    url = hub.hf_hub_url(_REPOSITORY, _FILE)
    try:
        # This fails quickly when there is no connection. The download itself would retry for minutes.
        hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
        say(f"Downloading {_REPOSITORY} from Hugging Face.")
        return Path(hub.hf_hub_download(_REPOSITORY, _FILE))
    except Exception as error:  # The hub raises its own errors, and those of whichever HTTP library it uses.
        raise EcocError(
            f"Can't download {_REPOSITORY} ({first_line(error)}). Connect and try again; or fetch {url} on another "
            "machine, and pass its folder as --weights. --architecture compact needs no download."
        ) from error


def _read_weights(place: Path) -> dict[str, np.ndarray]:
    """Return the weights of all layers but the last, from a safetensors file or from a folder that has one."""
    import safetensors
    import safetensors.numpy

    path = place / _FILE if place.is_dir() else place
    if not path.is_file():
        raise EcocError(f"{path} doesn't exist. Give --weights a folder with a {_FILE} in it.")
    try:
        arrays = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise EcocError(f"Can't read {path} ({first_line(error)}). Download the model's {_FILE} again.") from error
    # A deeper ResNet has every name that this one has, and would silently be cut short. It shows itself by a third
    # block in some stage, with names such as "layer1.2.conv1.weight".
    is_deeper = any(name.startswith("layer") and name[7:8] > "1" for name in arrays)
    if is_deeper or "layer4.1.conv2.weight" not in arrays:
        raise _not_resnet18(f"{place} has other layers")
    # "fc" is the ImageNet head, and the scalars only count the batches that it was trained on.
    return {name: values for name, values in arrays.items() if not name.startswith("fc.") and values.ndim}


def _not_resnet18(cause: str) -> EcocError:
    return EcocError(f"These are not the weights of a ResNet-18: {cause}. Give --weights a copy of {_REPOSITORY}.")
