"""Matrix products with quantized weights."""

from patchkit.verify import case


@case(blocks=[1, 2, 3])
def mul_mat_q5_0_blocks(g, blocks):
    """ARM's kernel takes two blocks at a time, and leaves an odd one to a plain loop."""
    a, b = g.random((32 * blocks, 3), type="q5_0"), g.random((32 * blocks, 1))
    g.expect(g.mul_mat(a, b), b.values @ a.values.T, atol=0.05)
