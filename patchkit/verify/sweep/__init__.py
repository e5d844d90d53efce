"""`patchkit sweep`. A case that it writes needs `checked`; a description of an op, the other two."""

from patchkit.difftest.driver.checking import checked
from patchkit.graphs.definitions import generator, reference

__all__ = ["checked", "generator", "reference"]
