"""ResNet-18 (He et al., 2016), with timm's ImageNet weights (Wightman et al., 2021)."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from ecoc_keras import files
from ecoc_keras.backend import Tensor, layers
from ecoc_keras.errors import EcocError
from ecoc_keras.models import pretrained
from ecoc_keras.models.architecture import Builder, BuiltIn, Member
from ecoc_keras.settings import Whole

REPOSITORY = "timm/resnet18.a1_in1k"
_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_SIDE = 160  # half the work of the 224 pixels that it was trained at


class ResNet18(BuiltIn):
    name = "resnet18"
    description = "pretrained on ImageNet: the best start for a few photographs"
    recipe = "transfer"
    longest_side = _SIDE

    least_side: Whole = _SIDE  # smaller images are enlarged inside the model
    digest: str = ""
    weights: dict[str, np.ndarray] = Field(default={}, exclude=True, repr=False)

    def prepared(self, weights: Path | None, *, size_is_given: bool) -> Self:
        found = self.weights if self.weights and not weights else _read(weights or pretrained.fetch(REPOSITORY))
        digest = hashlib.sha256(b"".join(found[name].tobytes() for name in sorted(found))).hexdigest()[:16]
        return self.but(weights=found, digest=digest, least_side=0 if size_is_given else self.least_side)

    @property
    def members_share_a_start(self) -> bool:
        return True

    def keep(self, folder: Path) -> None:
        files.write_arrays(folder / "architecture" / "pretrained.npz", self.weights, compress=False)

    def restored(self, folder: Path) -> Self:
        path = folder / "architecture" / "pretrained.npz"
        try:
            return self.but(weights=files.read_arrays(path))
        except files.UNREADABLE as error:
            raise files.damaged(path, error, "Restore it from a copy, or train again.") from error

    def logits(self, images: Tensor, member: Member) -> Tensor:
        from ecoc_keras.coding.layers import Enlarge

        x = layers.Concatenate()([images] * 3) if images.shape[-1] == 1 else images
        if (growth := self.least_side / max(member.image_shape[:2])) > 1:
            x = Enlarge(*(round(growth * side) for side in member.image_shape[:2]), dtype="float32")(x)
        x = layers.Rescaling((1 / _SPREAD).tolist(), (-_MEAN / _SPREAD).tolist())(x)
        x = layers.Activation("relu")(self._normalised(x, "conv1", "bn1", 64, 7, 2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        for stage, filters in enumerate((64, 128, 256, 512), 1):
            x = self._block(x, f"layer{stage}.0", filters, 1 if stage == 1 else 2)
            x = self._block(x, f"layer{stage}.1", filters, 1)
        return Builder(member, gain=0.2).dense(layers.GlobalAveragePooling2D()(x), member.bits)

    def _block(self, x: Tensor, name: str, filters: int, stride: int) -> Tensor:
        inner = layers.Activation("relu")(self._normalised(x, f"{name}.conv1", f"{name}.bn1", filters, 3, stride))
        inner = self._normalised(inner, f"{name}.conv2", f"{name}.bn2", filters, 3, 1)
        if stride > 1:
            x = self._normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, stride)
        return layers.Activation("relu")(layers.Add()([x, inner]))

    def _normalised(self, x: Tensor, conv: str, norm: str, filters: int, size: int, stride: int) -> Tensor:
        """A convolution and its batch normalisation, by their names in PyTorch."""
        kernel = self._weight(f"{conv}.weight", (filters, x.shape[-1], size, size)).transpose(2, 3, 1, 0)
        parts = [
            self._weight(f"{norm}.{part}", (filters,)) for part in ("weight", "bias", "running_mean", "running_var")
        ]
        # With a stride, Keras's "same" pads one side only, where PyTorch pads both.
        x = layers.ZeroPadding2D(size // 2)(x) if stride > 1 and size > 1 else x
        padding = "valid" if stride > 1 else "same"
        convolution = layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="zeros")
        normalisation = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        x = normalisation(convolution(x))
        convolution.set_weights([kernel])
        normalisation.set_weights(parts)
        return x

    def _weight(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.weights or self.weights[name].shape != shape:
            raise _not_resnet18(f"they lack a {name} of shape {shape}")
        return self.weights[name]


def _read(place: Path) -> dict[str, np.ndarray]:
    found = pretrained.read_weights(place)
    # A deeper ResNet has every name that this one has, and would be cut short without a word.
    if "layer4.1.conv2.weight" not in found or any(name.startswith("layer") and name[7:8] > "1" for name in found):
        raise _not_resnet18(f"{place} has other layers")
    return {name: values for name, values in found.items() if not name.startswith("fc.") and values.ndim}


def _not_resnet18(cause: str) -> EcocError:
    return EcocError(f"These are not the weights of a ResNet-18: {cause}. Give --weights a copy of {REPOSITORY}.")
