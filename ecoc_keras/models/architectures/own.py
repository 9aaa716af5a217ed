"""The architecture that stands for a user's own backbone. `models.backbones` makes one from what the user gave."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from ecoc_keras import files
from ecoc_keras.backend import Tensor, layers
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture, Member
from ecoc_keras.models.keras_files import PackedModel
from ecoc_keras.settings import Positive


class OwnNetwork(Architecture):
    """A user's backbone with a dense layer for the bits. The run keeps a copy, so it never needs the original again.

    Attributes:
        source: The name of the file, model or function that the backbone came from.
        digest: A hash of the backbone's structure and weights, which tells runs with different backbones apart.
        pixel_scale: The value that the backbone expects for white.
        input_size: The height and width that the backbone needs, or None if it takes any.
        backbones: Either one backbone that every member starts from, or one for each member.
    """

    name = "own"
    description = "your own network: give --architecture its .keras file"

    source: str = ""
    digest: str = ""
    pixel_scale: Positive = 1.0
    input_size: tuple[int, int] | None = None
    backbones: tuple[PackedModel, ...] = Field(default=(), exclude=True, repr=False)

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Apply a new copy of the user's backbone, with the images converted to suit it, and then a dense layer."""
        from ecoc_keras.graphs.inputs import InputAdapter, declared_shape, implied_shape
        from ecoc_keras.models.building import pooled_features

        if not self.backbones:
            raise EcocError("Give --architecture the .keras file of your network.")
        backbone = self.backbones[member.index % len(self.backbones)].unpack()
        needs_colour = implied_shape(declared_shape(backbone))[2] == 3
        if needs_colour and images.shape[-1] == 1:
            images = layers.Concatenate()([images] * 3)
        inputs = InputAdapter.of(backbone, tuple(images.shape[1:]), self.pixel_scale)(images)
        return layers.Dense(member.bits, dtype="float32")(pooled_features(backbone, inputs))

    def image_size(self) -> tuple[int, int] | None:
        return self.input_size

    @property
    def members_are_alike(self) -> bool:
        return len(self.backbones) == 1

    @property
    def members_share_a_start(self) -> bool:
        return len(self.backbones) == 1

    def own_layers(self) -> dict[str, Any]:
        return {name: layer for backbone in self.backbones for name, layer in backbone.own_layers.items()}

    def keep(self, folder: Path) -> None:
        """Write the user's backbones into a run's folder, and delete any further ones that were kept there before."""
        for index, backbone in enumerate(self.backbones):
            with files.replacing(folder / "architecture" / f"{index}.keras") as temporary:
                temporary.write_bytes(backbone.content)
        for stale in _backbone_files(folder)[len(self.backbones) :]:
            stale.unlink()

    def restored(self, folder: Path) -> Self:
        """Return a copy that holds the backbones which are kept in this run's folder."""
        paths = _backbone_files(folder)
        if not paths:
            raise files.damaged(folder / "architecture", "missing", "Restore it from a copy, or train again.")
        return self.but(backbones=tuple(map(PackedModel.read, paths)))


def _backbone_files(folder: Path) -> list[Path]:
    """Return the backbones that are kept in a run's folder, in the order of the members."""
    paths = [path for path in folder.glob("architecture/*.keras") if path.stem.isdecimal()]
    return sorted(paths, key=lambda path: int(path.stem))
