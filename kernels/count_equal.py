"""The number of places where two tensors of integers agree."""

from patchkit.verify import case
from patchkit.verify.sweep import checked


@case(shape=[(500, 3), (7, 1, 2), (7, 3, 2), (7, 3, 1, 2), (7, 3, 4, 5)])
def count_equal_shapes(g, shape):
    g = checked(g)
    g.expect(g.count_equal(g.indices(shape, below=2), g.indices(shape, below=2)))
