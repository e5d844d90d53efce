"""softmax(scale * x + slope * mask) along each row, where ALiBi gives each head its own slope."""

import numpy as np

from patchkit.verify import case


@case(columns=[1, 33, 1500], mask=None, max_bias=0)
@case(columns=[33, 1500], mask=["f32", "f16"], max_bias=[0, 8])
def softmax(g, columns, mask, max_bias):
    rows, heads, scale = 4, 6, 0.5
    x = g.random((columns, rows, heads), -8, 8)
    logits = scale * x.values
    if mask:
        hidden = np.triu(np.full((rows, columns), -np.inf), columns // 2)
        mask = g.input(hidden + g.rng.uniform(-2, 0, hidden.shape), mask)
        logits += alibi_slopes(heads, max_bias)[:, None, None] * mask.values
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    y = g.soft_max_ext(x, mask, scale=scale, max_bias=max_bias)
    g.expect(y, weights / weights.sum(-1, keepdims=True), atol=1e-12, rtol=1e-5)


def alibi_slopes(heads, max_bias):
    """A geometric series over the largest power of two of heads; the rest take the half steps."""
    whole = 2 ** int(np.log2(heads))
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    return 2 ** (-max_bias * steps / whole)
