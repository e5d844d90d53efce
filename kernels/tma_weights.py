"""y = W x, with W loaded by Hopper's tensor copies or by plain loads. Small integers make every sum exact."""

import numpy as np

from patchkit.verify import case

TMA = {"source": "./tma_weights.cu", "entry": "matvec_tma<{stages}, {tiles}>"}
PLAIN = {"source": "./tma_weights.cu", "entry": "matvec_plain<{tiles}>"}
THREADS, TILE_ROWS, TILE_K = 256, 32, 64
TILE_BYTES, BARRIER_BYTES = TILE_ROWS * TILE_K * 4, 8


def product(g, rows, columns, tiles, stages=0):
    """With no stages, by the plain loader."""
    blocks, steps = -(-rows // TILE_ROWS), -(-columns // (tiles * TILE_K))
    pitch = -(-columns // 4) * 4  # a tensor map's rows are a multiple of 16 bytes apart
    # Nothing is zero, in W's padding or past its end in x, so anything but a zero outside W spoils a sum.
    w = g.input(g.rng.choice(np.float32([-3, -2, -1, 1, 2, 3]), (rows + 1, pitch)))
    x = g.input(g.rng.integers(1, 100, steps * tiles * TILE_K), "f32")
    y = g.output(blocks * TILE_ROWS)
    if stages:
        weights = [g.tensor_map(w, box=(TILE_ROWS, TILE_K), shape=(rows, columns))]
        shared = stages * (tiles * TILE_BYTES + BARRIER_BYTES)
    else:
        weights, shared = [w, *np.int32([rows, columns, pitch])], tiles * TILE_BYTES
    g.launch(blocks, THREADS, *weights, x, y, np.int32(steps), shared=shared)
    reference = w.values[:rows, :columns] @ x.values[:columns]
    g.expect(y, np.pad(reference, (0, -rows % TILE_ROWS)), atol=0, rtol=0)


@case(**TMA, stages=[1, 2, 3, 4], tiles=[1, 3])  # up to 96 KiB of shared memory
@case(**PLAIN, tiles=[1, 3])
def weights_edges(g, tiles, stages=0):
    step = tiles * TILE_K
    product(g, 1, 1, tiles, stages)  # all but one element is fill, and stages stay unused
    product(g, TILE_ROWS, max(1, stages) * step, tiles, stages)  # each stage once, and no edge
    product(g, 70, 13 * step + 5, tiles, stages)  # each stage again and again, and both edges ragged
    g.run(times=3)


@case(**TMA, stages=4, tiles=3)
def weights_many_blocks(g, tiles, stages):
    """A race shows only where the GPU is busy."""
    product(g, 8200, 2050, tiles, stages)
    g.run(times=5)


@case(**PLAIN, tiles=[1, 3], bench=True)
@case(**TMA, stages=[1, 2, 4], tiles=1, bench=True)
@case(**TMA, stages=2, tiles=3, bench=True)
def weights_speed(g, tiles, stages=0):
    product(g, 16384, 3072, tiles, stages)  # 201 MB, four times an H100's cache
