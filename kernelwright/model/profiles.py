"""Per-layer profiles, kept beside the tables for the report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydantic

from kernelwright.backends.cache import digest
from kernelwright.errors import TableError
from kernelwright.files import write_atomically

if TYPE_CHECKING:
    from kernelwright.model.runner import Model


class ProfiledLayer(pydantic.BaseModel):
    name: str
    problem: dict[str, Any]
    variant: str
    origin: str
    seconds: float = pydantic.Field(gt=0, allow_inf_nan=False)


class Profile(pydantic.BaseModel):
    format: int = pydantic.Field(default=1, le=1)
    model: str
    device: str
    inputs: dict[str, list[int]]
    dtype: str
    layout: str
    arena_bytes: int
    peak_bytes: int  # the most that is alive at once
    layers: list[ProfiledLayer]

    @classmethod
    def measure(cls, name: str, model: "Model", repeats: int = 5) -> "Profile":
        layers = [
            ProfiledLayer(name=p.name, problem=p.to_dict(), variant=str(variant), origin=origin, seconds=seconds)
            for p, variant, origin, seconds in model.profile(repeats)
        ]
        footprint = model._footprint
        return cls(
            model=name,
            device=str(model._device.hardware),
            inputs={name: list(shape) for name, shape in footprint.inputs.items()},
            dtype=footprint.dtype,
            layout=model.layout,
            arena_bytes=footprint.arena_bytes,
            peak_bytes=footprint.peak_bytes,
            layers=layers,
        )

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    def store(self, tables: Path) -> None:
        """Replaces any earlier profile of the same model, device, inputs and dtype."""
        name = digest(self.model, self.device, self.inputs, self.dtype)
        write_atomically(tables / "profiles" / f"{name}.profile", self.model_dump_json().encode(), shared=True)


def read_profiles(tables: Path) -> list[Profile]:
    profiles = []
    for path in tables.glob("profiles/*.profile"):
        try:
            profiles.append(Profile.model_validate_json(path.read_bytes()))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            if (first["loc"], first["type"]) == (("format",), "less_than_equal"):
                raise TableError(f"the profile {path} is from a newer kernelwright; upgrade, or delete it") from None
            raise TableError(f"the profile {path} is damaged ({first['msg']}); delete it") from None
    return sorted(profiles, key=lambda profile: (profile.model, profile.device, profile.dtype))
