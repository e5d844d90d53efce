"""The sum of all elements."""

from patchkit.verify import case


@case(permuted=[False, True])
def sum(g, permuted):
    for shape in ((1, 1, 1, 1), (33, 5, 3, 2), (64, 1500, 20, 1)):
        x = g.random(shape, -1, 2)
        g.expect(g.sum(g.permute(x, 0, 2, 3, 1) if permuted else x), x.values.sum(), atol=1e-6, rtol=1e-5)
