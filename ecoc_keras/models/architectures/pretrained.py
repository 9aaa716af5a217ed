"""What our networks with timm's ImageNet weights share (Wightman, 2019): the weights, the input and the last layer.

The weights come from Hugging Face, or from a file that the user gives. Only safetensors files are opened, because those
can hold no code.
"""

import hashlib
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from ecoc_keras import files
from ecoc_keras.backend import Tensor, layers
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers
from ecoc_keras.progress import say
from ecoc_keras.settings import Count, Whole

_FILE = "model.safetensors"
_TIMEOUT_SECONDS = 5
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# Images of this size take half the work of the 224 pixels that the networks were trained at.
_SIDE = 160
# These layers of timm's networks only serve to name ImageNet's classes.
_IMAGENET_HEAD = ("fc.", "conv_head.", "classifier.")


class Pretrained(BuiltIn):
    """A network that has learnt from ImageNet, with a new last layer. A subclass builds its `stages`.

    The last layer reads the last stage's feature maps, averaged over the image. Those suit only pictures like
    ImageNet's, so it can also read earlier stages, which know more about shapes and about where things are.

    Attributes:
        repository: Where its weights are on Hugging Face.
        weight_count: The number of arrays in those weights, apart from the layers that name ImageNet's classes.
        earlier_grids: The `grids` that it has if a recipe asks for earlier stages.
        least_side: An image whose longer side is below this is enlarged to it inside the model.
        grids: The last layer also reads one earlier stage for each of these numbers, counting back from the last. That
            stage's feature maps are averaged over a grid with so many cells along each side.
        digest: A hash of the pretrained weights, which tells runs that started from different ones apart.
        weights: The pretrained weights, by their names in PyTorch. A run keeps them in a file, not with its settings.
    """

    recipe = "transfer"
    longest_side = _SIDE
    repository: ClassVar[str]
    weight_count: ClassVar[int]
    earlier_grids: ClassVar[tuple[int, ...]]

    least_side: Whole = _SIDE
    grids: tuple[Count, ...] | None = Field(default=None, max_length=3)
    digest: str = ""
    weights: dict[str, np.ndarray] = Field(default={}, exclude=True, repr=False)

    def stages(self, x: Tensor) -> list[Tensor]:
        """Return the feature maps at the end of each of the four stages, for images that are scaled as ImageNet's."""
        raise NotImplementedError

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Make the images like ImageNet's in colour, size and scale, and apply the network with a new last layer."""
        from ecoc_keras.graphs.layers import Enlarge

        x = layers.Concatenate()([images] * 3) if images.shape[-1] == 1 else images
        height, width = member.image_shape[:2]
        growth = self.least_side / max(height, width)
        if growth > 1:
            x = Enlarge(round(growth * height), round(growth * width), dtype="float32")(x)
        x = layers.Rescaling((1 / _IMAGENET_DEVIATION).tolist(), (-_IMAGENET_MEAN / _IMAGENET_DEVIATION).tolist())(x)
        *earlier, last = self.stages(x)
        features = layers.GlobalAveragePooling2D()(last)
        if self.grids:
            gridded = map(_averaged_over_grid, reversed(earlier), self.grids, strict=False)
            features = layers.Concatenate()([features, *gridded])
        return SeededLayers(member, gain=0.2).dense(features, member.bits)

    def conv_and_norm(self, x: Tensor, conv: str, norm: str, filters: int | None, size: int, stride: int = 1) -> Tensor:
        """Apply a pretrained convolution and its batch normalisation, whose names in PyTorch are `conv` and `norm`.

        If `filters` is None, the convolution is depthwise, which means that it filters each channel by itself.
        """
        # With a stride, Keras's "same" pads one side only, where PyTorch pads both.
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        padding, channels = "valid" if stride > 1 else "same", x.shape[-1]
        if filters is None:
            kernel = self.weight(f"{conv}.weight", (channels, 1, size, size)).transpose(2, 3, 0, 1)
            convolution = layers.DepthwiseConv2D(size, stride, padding, use_bias=False, depthwise_initializer="zeros")
        else:
            kernel = self.weight(f"{conv}.weight", (filters, channels, size, size)).transpose(2, 3, 1, 0)
            convolution = layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="zeros")
        normalisation = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        x = normalisation(convolution(x))
        convolution.set_weights([kernel])
        norm_names = ("weight", "bias", "running_mean", "running_var")
        normalisation.set_weights([self.weight(f"{norm}.{name}", (x.shape[-1],)) for name in norm_names])
        return x

    def weight(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return the pretrained array that has this name in PyTorch, and refuse one that hasn't this shape."""
        if name not in self.weights or self.weights[name].shape != shape:
            raise self._other_weights(f"they lack a {name} of shape {shape}")
        return self.weights[name]

    def prepared(self, weights: Path | None, *, size_is_given: bool) -> Self:
        """Return a copy that holds the pretrained weights. It won't enlarge images whose size the user chose."""
        arrays = self.weights if self.weights and not weights else self._read_weights(weights or self.download())
        digest = hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()[:16]
        return self.but(weights=arrays, digest=digest, least_side=0 if size_is_given else self.least_side)

    def with_earlier_stages(self) -> Self:
        return self.filled(grids=self.earlier_grids)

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

    @classmethod
    def download(cls) -> Path:
        """Return the file of pretrained weights in Hugging Face's cache, and download it first if it isn't there."""
        import huggingface_hub as hub

        cached = hub.try_to_load_from_cache(cls.repository, _FILE)
        if isinstance(cached, str):
            return Path(cached)
        url = hub.hf_hub_url(cls.repository, _FILE)
        try:
            # This fails quickly when there is no connection. The download itself would retry for minutes.
            hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
            say(f"Downloading {cls.repository} from Hugging Face.")
            return Path(hub.hf_hub_download(cls.repository, _FILE))
        except Exception as error:  # The hub raises its own errors, and those of whichever HTTP library it uses.
            raise EcocError(
                f"Can't download {cls.repository} ({first_line(error)}). Connect and try again; or fetch {url} on "
                "another machine, and pass its folder as --weights. --architecture compact needs no download."
            ) from error

    def _read_weights(self, place: Path) -> dict[str, np.ndarray]:
        """Return the weights that we use, from a safetensors file or from a folder that has one."""
        import safetensors
        import safetensors.numpy

        path = place / _FILE if place.is_dir() else place
        if not path.is_file():
            raise EcocError(f"{path} doesn't exist. Give --weights a folder with a {_FILE} in it.")
        try:
            arrays = safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:
            raise EcocError(f"Can't read {path} ({first_line(error)}). Download the model's {_FILE} again.") from error
        # The scalars only count the batches that the network was trained on.
        used = {name: values for name, values in arrays.items() if not name.startswith(_IMAGENET_HEAD) and values.ndim}
        # A deeper network of the same family may have every name that this one has, and would silently be cut short.
        if len(used) != self.weight_count:
            raise self._other_weights(f"{place} has other layers")
        return used

    def _other_weights(self, cause: str) -> EcocError:
        remedy = f"Give --weights a copy of {self.repository}."
        return EcocError(f"These are not the weights of {self.name}: {cause}. {remedy}")


def _averaged_over_grid(maps: Tensor, cells: int) -> Tensor:
    """Average feature maps over a grid with this many cells along each side, and return one row for each image."""
    sides = maps.shape[1:3]
    strides = [max(1, side // cells) for side in sides]
    windows = [side - stride * (min(cells, side) - 1) for side, stride in zip(sides, strides, strict=True)]
    # Each cell counts by its share of the image. A training step on the last layer then moves the logits no further
    # through these many features than it does through the last stage's few.
    return layers.Flatten()(layers.Rescaling(1 / cells**2)(layers.AveragePooling2D(windows, strides)(maps)))
