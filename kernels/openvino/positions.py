"""Where RoPE takes its positions from."""

import numpy as np
from _references import padded, rope, rotate

from patchkit.verify import case


def _positions(g, start, name):
    tensor = g.input(np.arange(start, start + 4), name=name)
    g.set_input(tensor)
    return tensor


@case(starts=[(0, 10), (5, 0, 5, 20)], neox=[True, False], name="", padding=0)
@case(starts=(0, 10), neox=True, name="pos", padding=0)
@case(starts=(0, 10), neox=True, name="", padding=10)
@case(starts=(3, 3), neox=True, name="", padding=[0, 10])  # controls: one input, used twice
def rope_positions(g, starts, neox, name, padding):
    inputs = {start: _positions(g, start, name) for start in dict.fromkeys(starts)}
    for start in starts:
        x = g.random((16, 2, 4))
        y = padded(g, rope(g, x, inputs[start], neox), padding)
        g.expect(y, rotate(x.values, inputs[start].values, neox), atol=1e-5)


@case(sections=[(24, 20, 20, 0), (16, 24, 24, 0), (8, 8, 8, 8)], dims=128)
@case(sections=[(2, 5, 1, 0), (3, 0, 2, 1)], dims=32)
@case(sections=(11, 11, 10, 0), dims=64)  # control: the fourth stream never gets a turn
def imrope(g, sections, dims):
    x = g.random((dims, 2, 5))
    positions = g.input(g.rng.integers(0, 200, 4 * 5))
    g.set_input(positions)
    streams = np.full(sum(sections), 3)
    for stream in range(3):
        streams[stream : 3 * sections[stream] : 3] = stream
    of_pair = positions.values.reshape(4, 5)[np.resize(streams, dims // 2)].T
    y = g.rope_multi(x, positions, None, dims, [*sections], g.ROPE_TYPE_IMROPE, 0, 10000, 1, 0, 1, 32, 1)
    # An angle of up to 200 is held in F32, to within 200 * 2**-24 at each of several steps.
    g.expect(y, rotate(x.values, of_pair), atol=2e-4)
