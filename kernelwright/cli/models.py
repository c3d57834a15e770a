"""Shows a model's profile."""

from pathlib import Path
from typing import TYPE_CHECKING

from kernelwright.cli import formatting, terminal

if TYPE_CHECKING:
    from kernelwright.model.profiles import Profile

PROFILE_HEADINGS = ("Nodes", "Kernel", "Input", ">Time", ">Share", ">Rate", "Algorithm", "Origin")


def profile_rows(profile: "Profile") -> list[list[str]]:
    return [
        [
            layer.name,
            str(layer.problem.get("op")),
            "×".join(map(str, layer.problem.get("input", ()))),
            formatting.duration(layer.seconds),
            f"{layer.seconds / profile.seconds:.1%}",
            formatting.rate(formatting.known_problem(layer.problem), layer.seconds),
            layer.variant.partition(" ")[0],
            layer.origin,
        ]
        for layer in profile.layers
    ]


def profile_summary(profile: "Profile") -> str:
    arena, peak = (f"{formatting.three_digits(size / 2**20)} MiB" for size in (profile.arena_bytes, profile.peak_bytes))
    kernels = "1 kernel takes" if len(profile.layers) == 1 else f"{len(profile.layers)} kernels take"
    return (
        f"In {profile.dtype} {profile.layout}, {kernels} {formatting.duration(profile.seconds)}. "
        f"The arena is {arena}; at most {peak} are alive at once."
    )


def show_profile(profile: "Profile", tables: Path) -> None:
    """Prints the profile, and stores it for the report."""
    terminal.table(PROFILE_HEADINGS, profile_rows(profile), f"{profile.model} on {profile.device}")
    terminal.say(profile_summary(profile))
    try:
        profile.store(tables)
    except OSError as error:
        terminal.notice(f"the profile cannot be kept in {tables} for the report: {error.strerror}")
