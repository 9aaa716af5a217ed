"""A user's own network under the code. The run keeps a copy, so it never needs the original again."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from ecoc_keras import files
from ecoc_keras.backend import Tensor, layers
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture, Member
from ecoc_keras.models.keras_files import PackedModel
from ecoc_keras.settings import Positive


class Own(Architecture):
    name = "own"
    description = "your own network: give --architecture its .keras file"

    source: str = ""  # the name of the file, model or function
    digest: str = ""
    pixel_scale: Positive = 1.0
    input_size: tuple[int, int] | None = None
    # One that every member starts from, or one for each.
    backbones: tuple[PackedModel, ...] = Field(default=(), exclude=True, repr=False)

    def image_size(self) -> tuple[int, int] | None:
        return self.input_size

    @property
    def members_are_alike(self) -> bool:
        return len(self.backbones) == 1

    members_share_a_start = members_are_alike

    def own_layers(self) -> dict[str, Any]:
        return {name: layer for backbone in self.backbones for name, layer in backbone.own_layers.items()}

    def keep(self, folder: Path) -> None:
        for index, backbone in enumerate(self.backbones):
            with files.replacing(folder / "architecture" / f"{index}.keras") as temporary:
                temporary.write_bytes(backbone.content)
        for stale in self._files(folder)[len(self.backbones) :]:
            stale.unlink()

    def restored(self, folder: Path) -> Self:
        if not (paths := self._files(folder)):
            raise files.damaged(folder / "architecture", "missing", "Restore it from a copy, or train again.")
        return self.but(backbones=tuple(map(PackedModel.read, paths)))

    @staticmethod
    def _files(folder: Path) -> list[Path]:
        return sorted((p for p in folder.glob("architecture/*.keras") if p.stem.isdecimal()), key=lambda p: int(p.stem))

    def logits(self, images: Tensor, member: Member) -> Tensor:
        from ecoc_keras.graphs.inputs import Inlet, declared_shape, implied_shape
        from ecoc_keras.models.building import pooled_features

        if not self.backbones:
            raise EcocError("Give --architecture the .keras file of your network.")
        backbone = self.backbones[member.index % len(self.backbones)].unpack()
        if (implied_shape(declared_shape(backbone))[2], images.shape[-1]) == (3, 1):
            images = layers.Concatenate()([images] * 3)
        inputs = Inlet.of(backbone, tuple(images.shape[1:]), self.pixel_scale)(images)
        return layers.Dense(member.bits, dtype="float32")(pooled_features(backbone, inputs))
