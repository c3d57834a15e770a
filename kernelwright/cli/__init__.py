"""The `kernelwright` command."""

from kernelwright.cli.app import main

__all__ = ["main"]
