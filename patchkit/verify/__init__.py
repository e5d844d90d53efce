"""Build stock and patched, run cases on both, compare. Case files need only `case`."""

from patchkit.difftest.cases import case

__all__ = ["case"]
