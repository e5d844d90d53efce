"""`patchkit sweep`. A case that it writes needs `checked`; a description of an op, the other two."""

from patchkit.verify.sweep.checking import checked
from patchkit.verify.sweep.definitions import generator, reference

__all__ = ["checked", "generator", "reference"]
