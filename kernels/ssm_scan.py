"""Mamba's selective scan. For each token, with step = softplus(dt):

state = state * exp(step * A) + step * x * B,  and  y = state . C

In Mamba-1, A has a value for each element of a head's state; in Mamba-2, one for the head.
The op's result is every y, followed by each sequence's final state.
"""

import numpy as np

from patchkit.verify import case


@case
def ssm_scan_tokens(g):
    """CUDA unrolls Mamba-1 for each number of tokens up to 8."""
    for tokens in (1, 2, 3, 4, 5, 6, 7, 8, 9, 33):
        expect_scan(g, state=16, heads=128, tokens=tokens, sequences=2)


@case
def ssm_scan_mamba1(g):
    """At the size of Mamba 2.8B. A race between warps changes no value in a smaller one."""
    expect_scan(g, state=16, heads=5120, tokens=512)


@case(sanitize=True)
def ssm_scan_barriers(g):
    for tokens in (1, 8, 33):
        expect_scan(g, state=16, heads=256, tokens=tokens)


@case(state=[8, 64, 100], heads=128, head_size=1, groups=1)
@case(state=16, heads=192, head_size=1, groups=1)
@case(state=33, heads=6, head_size=3, groups=2)
def ssm_scan_shapes(g, **shape):
    for tokens in (1, 37):
        expect_scan(g, **shape, tokens=tokens, sequences=3)


@case(sanitize=True)
def ssm_scan_edges(g):
    """A state that ends inside a warp, and a block with warps to spare."""
    expect_scan(g, state=33, heads=3, tokens=2)


@case(state=128, heads=80, head_size=64, groups=1)  # Mamba-2 2.7B
@case(state=256, heads=8, head_size=16, groups=2)
def ssm_scan_mamba2(g, **shape):
    for tokens in (1, 17):
        expect_scan(g, **shape, tokens=tokens, sequences=2, mamba=2)


@case(bench=True)
def ssm_scan_speed(g):
    """One token for each of many sequences, where stock's values are right too. No GPU's cache holds them."""
    expect_scan(g, state=16, heads=5120, tokens=1, sequences=384)


def expect_scan(g, state, heads, tokens, head_size=1, groups=1, sequences=1, mamba=1):
    states = g.random((state, head_size, heads, sequences + 1))
    ids = g.input(np.arange(sequences, 0, -1))  # which of those each sequence starts from
    steps = g.rng.uniform(-4, 1, (sequences, tokens, heads))
    steps[:, tokens // 2, 0] = 25  # kernels take softplus for the identity above 20
    dt, a = g.input(steps), g.random((state if mamba == 1 else 1, heads), -16, -1)
    views, values = projections(g, [(head_size, heads), (state, groups), (state, groups)], tokens, sequences)
    x, b, c = views
    g.expect(
        g.ssm_scan(states, x, dt, a, b, c, ids),
        lambda: reference(states.values[ids.values], dt.values, a.values, *values),
        atol=2e-4,
        rtol=1e-4,
    )


def projections(g, shapes, tokens, sequences):
    """Views into one tensor, as x, B and C are in a model, and their values."""
    whole = g.random((sum(ne0 * ne1 for ne0, ne1 in shapes), tokens, sequences))
    views, values, start = [], [], 0
    for ne0, ne1 in shapes:
        views.append(g.view_4d(whole, ne0, ne1, tokens, sequences, 4 * ne0, *whole.nb[1:3], 4 * start))
        values.append(whole.values[..., start : start + ne0 * ne1].reshape(sequences, tokens, ne1, ne0))
        start += ne0 * ne1
    return views, values


def reference(state, dt, a, x, b, c):
    """The state's axes are sequence, head, element of the head, element of the state."""
    heads_in_group = x.shape[2] // b.shape[2]
    y = np.empty_like(x)
    for token in range(x.shape[1]):
        step = np.logaddexp(0, dt[:, token])[..., None, None]
        b_now, c_now = (np.repeat(part[:, token], heads_in_group, axis=1)[:, :, None] for part in (b, c))
        state = state * np.exp(step * a[:, None]) + step * x[:, token, ..., None] * b_now
        y[:, token] = (state * c_now).sum(-1)
    return np.concatenate([y.ravel(), state.ravel()])
