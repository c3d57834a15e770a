"""A scratch copy of the project, for tests that build or change it."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_checkout(destination, *more_folders):
    """All that a build needs, with the package's symbolic links as links."""
    for name in ("kernelwright", "gen", "templates", "tuned", "tuner", *more_folders):
        shutil.copytree(
            ROOT / name, destination / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, destination)
