"""Build stock and patched, run cases on both, compare. Case files need only `case`."""

from patchkit.verify.cases.declaration import case

__all__ = ["case"]
