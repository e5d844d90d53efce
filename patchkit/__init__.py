"""Carry patches on a vendored source tree."""

__version__ = "0.1.0"
