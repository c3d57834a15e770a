"""The data-movement algorithms in C."""
