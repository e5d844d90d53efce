"""RWKV's recurrences, for each size of head that CUDA has a kernel for."""

from patchkit.verify import case
from patchkit.verify.sweep import checked

HEADS, TOKENS = 2, 3


@case(size=[64, 128], may_decline=True)
def rwkv_wkv6_heads(g, size):
    g = checked(g)
    k, v, r, decay = (g.random((size, HEADS, TOKENS), low=0) for _ in range(4))
    g.expect(g.rwkv_wkv6(k, v, r, g.random((size, HEADS)), decay, g.random((size * size * HEADS,))))


@case(size=[64, 128], may_decline=True)
def rwkv_wkv7_heads(g, size):
    g = checked(g)
    operands = [g.random((size, HEADS, TOKENS), -0.3, 0.3) for _ in range(6)]
    g.expect(g.rwkv_wkv7(*operands, g.random((size * size * HEADS,))))
