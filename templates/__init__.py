"""Mako templates, and the C that runs a kernel's tasks on threads."""
