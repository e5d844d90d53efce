"""out[i] += in[i], as the backward pass of broadcast and permute uses it."""

import numpy as np

from patchkit.verify import case

KERNEL = {"source": "./accumulate.cu", "entry": "accumulate"}
BLOCK = 256
ONE_ROUNDING = {"atol": 0, "rtol": 2**-24}


def add_to(g, out, x, n, blocks=0):
    g.launch(blocks or max(1, -(-n // BLOCK)), BLOCK, out, x, np.uint64(n))


@case(**KERNEL, n=[0, 1, 256, 1000])
@case(**KERNEL, n=100_003, blocks=7)  # fewer threads than elements
@case(**KERNEL, n=1 << 26, bench=True)
def accumulate_sizes(g, n, blocks=0):
    out, x = g.random(n, 1, 2), g.random(n)
    add_to(g, out, x, n, blocks)
    g.expect(out, out.values + x.values, **ONE_ROUNDING)


@case(**KERNEL)
def accumulate_broadcast(g):
    """y = broadcast(x) to 5 rows, so every row of dy is added to dx. Odd rows start off any alignment."""
    dx, dy = g.random(333), g.random((5, 333))
    for row in range(5):
        add_to(g, dx, g.pointer(dy, row * 333), 333)
    g.expect(dx, dx.values + dy.values.sum(axis=0), atol=2e-6)


@case(**KERNEL)
def accumulate_permute(g):
    """y = x with its first two axes swapped, so row (j, i) of dy is added to row (i, j) of dx."""
    dx, dy = g.random((3, 4, 65)), g.random((4, 3, 65))
    for i, j in np.ndindex(3, 4):
        add_to(g, g.pointer(dx, (i * 4 + j) * 65), g.pointer(dy, (j * 3 + i) * 65), 65)
    g.expect(dx, dx.values + dy.values.transpose(1, 0, 2), **ONE_ROUNDING)


@case(**KERNEL, rows=257, width=2**24 - 3, timeout=300)
def accumulate_past_32_bits(g, rows, width):
    """It takes 35 GB. Rows are alike, and of an odd width, so an index that wraps finds other values."""
    out, x = g.buffer((rows, width)), g.buffer((rows, width))
    a, b = g.rng.uniform(1, 2, (2, width)).astype(np.float32)
    for row in range(rows):
        out[row], x[row] = a, b
    add_to(g, out, x, rows * width)
    g.run()
    first = out[0]
    g.compare(first, a.astype(np.float64) + b, **ONE_ROUNDING)
    for row in range(1, rows):
        g.check(np.array_equal(out[row], first), f"row {row} of {rows} differs from the first")
