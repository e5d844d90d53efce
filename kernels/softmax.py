"""softmax(scale * x + slope * mask) along each row, where ALiBi gives each head its own slope."""

import numpy as np

from patchkit.verify import case

# A GPU's fast exponential loses about one unit in the last place for each unit of its argument.
TOLERANCE = {"atol": 1e-12, "rtol": 2e-5}

# Both sides of each length at which a kernel may change its plan.
LENGTHS = {
    "short": (1, 2, 3, 4, 8, 9, 31, 32, 33, 36, 64, 100, 128, 129, 255, 256, 257, 260, 512, 513, 516),
    "medium": (1023, 1024, 1500, 1501, 2048, 4096, 4097, 8196, 16383, 16384),
    "long": (16385, 32000, 51865, 58081, 151936),
}


@case(lengths=list(LENGTHS))
def softmax_lengths(g, lengths):
    for columns in LENGTHS[lengths]:
        expect_softmax(g, g.random((columns, 7 if lengths == "short" else 3), -8, 8))
        g.free()


@case(shape=[(1500, 1500), (51865, 5)])  # a head of Whisper's encoder, and its vocabulary for five beams
def softmax_whisper(g, shape):
    expect_softmax(g, g.random(shape, -8, 8))


@case(mask=["f32", "f16"], max_bias=[0, 8])
def softmax_masked(g, mask, max_bias):
    """Masks have spare rows, and repeat over heads and batches. 6 heads are not a power of two."""
    for columns, repeats in ((5, (1, 1)), (32, (3, 1)), (448, (1, 2)), (1501, (6, 2)), (16388, (2, 1))):
        x = g.random((columns, 3, 6, 2), -8, 8)
        expect_softmax(g, x, random_mask(g, (columns, 4, *repeats), mask), scale=0.5, max_bias=max_bias)
        g.free()


@case
def softmax_sinks(g):
    """A sink is one more logit for each head. It takes all of a row that the mask hides."""
    for columns in (7, 128, 1500, 16385, 58081):
        hidden = np.zeros((3, columns))
        hidden[1] = -np.inf
        x, sinks = g.random((columns, 3, 5), -8, 8), g.random(5, -4, 12)
        expect_softmax(g, x, g.input(hidden, "f16"), sinks)
        expect_softmax(g, x, None, sinks)
        g.free()


@case
def softmax_extremes(g):
    """Logits whose exponentials overflow or vanish, and scales that are not positive."""
    for columns in (5, 100, 1500, 16385):
        for middle, scale in ((1000, 1), (-1000, 1), (0, -0.5), (0, 0)):
            expect_softmax(g, g.random((columns, 3), middle - 8, middle + 8), scale=scale)
        g.free()


@case
def softmax_views(g):
    """In place, and with inputs that start off a 16-byte boundary."""
    for columns in (64, 1500, 16388):
        for x_skip, mask_skip in ((0, 0), (1, 0), (0, 2)):
            x, mask = g.random(3 * columns + x_skip, -8, 8), g.random(3 * columns + mask_skip, type="f16")
            y = g.soft_max_ext_inplace(
                g.view_2d(x, columns, 3, 4 * columns, 4 * x_skip),
                g.view_2d(mask, columns, 3, 2 * columns, 2 * mask_skip),
                scale=1,
                max_bias=0,
            )
            logits = (x.values[x_skip:] + mask.values[mask_skip:]).reshape(3, columns)
            g.expect(y, reference(np, logits), **TOLERANCE)
        g.free()


@case(shape=[(8, 2, 65535, 1), (8, 2, 65536, 1), (8, 2, 1, 65536)])
def softmax_many_rows(g, shape):
    """A CUDA grid's second and third dimensions end at 65,535."""
    x = g.random(shape, -8, 8)
    expect_softmax(g, x)
    expect_softmax(g, x, random_mask(g, shape, "f16"), g.random(shape[2]))


@case(shape=[(1500, 4), (20000, 2), (70000, 2)], sanitize=True)
def softmax_reductions(g, shape):
    """Rows that several warps share, and in the last shape several blocks. A plain run hides a race there."""
    expect_softmax(g, g.random(shape, -8, 8))


@case(sanitize=True)
def softmax_edges(g):
    """Rows that end inside a vector, a warp or a block, and blocks with rows to spare."""
    for columns in (1, 7, 36, 255, 260, 1500, 1501, 4100):
        expect_softmax(g, g.random((columns, 5), -8, 8), random_mask(g, (columns, 5), "f16"))
        g.free()


@case
def softmax_backward(g):
    for columns in (1, 33, 1500, 51865):
        gradient, y = g.random((columns, 5)), g.input(reference(np, g.rng.uniform(-4, 4, (5, columns))))
        mean = (gradient.values * y.values).sum(-1, keepdims=True)
        result = g.soft_max_ext_back(gradient, y, scale=0.5, max_bias=0)
        g.expect(result, 0.5 * y.values * (gradient.values - mean), atol=2e-6 * y.values.max(), rtol=1e-5)
        g.free()


@case(
    shape=[(1500, 1500, 20), (32, 1048576), (128, 262144), (1024, 32768), (4096, 8192), (51865, 512)],
    mask=None,
    bench=True,
)
@case(shape=[(16384, 2048), (151936, 256)], mask=None, bench=True)
@case(shape=(1024, 1024, 32), mask="f16", bench=True)
def softmax_speed(g, shape, mask):
    expect_softmax(g, g.random(shape, -8, 8), mask and random_mask(g, shape[:2], mask))


def random_mask(g, ne, type):
    values = g.rng.uniform(-2, 0, ne[::-1])
    values[..., 1:][g.rng.random(values[..., 1:].shape) < 0.25] = -np.inf
    return g.input(values, type)


def expect_softmax(g, x, mask=None, sinks=None, scale=1, max_bias=0):
    def expected():
        xp, (_, rows, heads, batches) = g.xp(x), x.ne
        logits = scale * xp.asarray(x.values).reshape(x.ne[::-1])
        if mask:
            bias = mask.values.reshape(mask.ne[::-1])[:, :, :rows]
            bias = xp.tile(xp.asarray(bias), (batches // mask.ne[3], heads // mask.ne[2], 1, 1))
            logits += xp.asarray(alibi_slopes(heads, max_bias))[:, None, None] * bias
        return reference(xp, logits, xp.asarray(sinks.values)[:, None, None] if sinks else -np.inf)

    y = g.soft_max_ext(x, mask, scale=scale, max_bias=max_bias)
    g.soft_max_add_sinks(y, sinks)
    g.expect(y, expected, **TOLERANCE)


def reference(xp, logits, sink=-np.inf):
    top = xp.maximum(logits.max(-1, keepdims=True), sink)
    weights = xp.exp(logits - top)
    return weights / (weights.sum(-1, keepdims=True) + xp.exp(sink - top))


def alibi_slopes(heads, max_bias):
    """A geometric series over the largest power of two of heads; the rest take the half steps."""
    whole = 2 ** int(np.log2(heads))
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    return 2 ** (-max_bias * steps / whole)
