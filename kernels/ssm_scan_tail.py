"""Mamba-1's scan as llama.cpp has it, with a state that ends inside a vector."""

from patchkit.verify import case
from patchkit.verify.sweep import checked


@case(state=[8, 16, 33])
def ssm_scan_tail(g, state):
    g, heads, tokens = checked(g), 3, 2
    states, x = g.random((state, 1, heads, 2)), g.random((1, heads, tokens))
    dt, a = g.random((heads, tokens), low=-4, high=1), g.random((state, heads), low=-4, high=-0.5)
    b, c = g.random((state, 1, tokens)), g.random((state, 1, tokens))
    g.expect(g.ssm_scan(states, x, dt, a, b, c, g.indices((1,), below=2), 1))
