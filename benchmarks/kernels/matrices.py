"""Matrix products and flash attention, in shapes that take CUDA's backend down each of its main paths."""

import numpy as np

from patchkit.verify import case


@case(type=["q4_0", "q8_0", "f16"], columns=[1, 32])
@case(type="q4_K", columns=32)
@case(type="f32", columns=1)
def mul_mat(g, type, columns):
    weights, x = g.random((256, 64), type=type), g.random((256, columns))
    # Backends round x to 8 bits for quantized weights, which gives each of 256 terms an error of up to 1/254.
    g.expect(g.mul_mat(weights, x), x.values @ weights.values.T, atol=0.15 if type[0] == "q" else 0.05)


@case(head=64, tokens=[1, 16])
@case(head=128, tokens=16)
def flash_attention(g, head, tokens):
    q, scale = g.random((head, tokens, 2)), head**-0.5
    k, v = (g.random((head, 256, 2), type="f16") for _ in range(2))
    weights = np.exp(scale * q.values @ k.values.swapaxes(1, 2))
    reference = (weights / weights.sum(-1, keepdims=True) @ v.values).swapaxes(0, 1)
    g.expect(g.flash_attn_ext(q, k, v, None, scale, 0, 0), reference, atol=2e-3)  # it works in F16
