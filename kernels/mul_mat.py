"""Matrix products."""

from patchkit.verify import case


@case(length=[4, 16, 17, 100, 300])
def mul_mat_lengths(g, length):
    """A vector unit takes a row in whole vectors, and then what is left."""
    a, b = g.random((length, 3)), g.random((length, 1))
    g.expect(g.mul_mat(a, b), b.values @ a.values.T, atol=1e-5)
