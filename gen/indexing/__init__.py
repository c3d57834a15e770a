"""Gathers, scatters, scans and selections. Their kernels take single elements of any dtype, in any language."""
