"""Matrix products with quantized weights. Many kernels take two blocks at a time, and then an odd one."""

from patchkit.verify import case


@case(blocks=[1, 2, 3])
def mul_mat_q5_0_blocks(g, blocks):
    expect_product(g, "q5_0", 32 * blocks)


@case(type=["iq4_nl", "mxfp4"], blocks=[1, 2, 3])
def mul_mat_4_bit_tables(g, type, blocks):
    expect_product(g, type, 32 * blocks)


def expect_product(g, type, length):
    a, b = g.random((length, 3), type=type), g.random((length, 1))
    g.expect(g.mul_mat(a, b), b.values @ a.values.T, atol=length / 254)  # b is rounded to 8 bits
