"""One GRU layer in WGSL, against NumPy in float64."""

import numpy as np

from patchkit.verify import case

SHADER = {"source": "./gru.wgsl", "entry": "gru"}
DONE, REFUSED = 0, 1


def reference(x, w_ih, w_hh, b_ih, b_hh):
    """The state after each step, for x of [batch, length, inputs]."""
    h = np.zeros((len(x), w_hh.shape[1]))
    y = np.empty((*x.shape[:2], w_hh.shape[1]))
    for t in range(x.shape[1]):
        x_r, x_z, x_n = np.split(x[:, t] @ w_ih.T + b_ih, 3, axis=1)
        h_r, h_z, h_n = np.split(h @ w_hh.T + b_hh, 3, axis=1)
        r, z = (np.tanh((x_r + h_r) / 2) + 1) / 2, (np.tanh((x_z + h_z) / 2) + 1) / 2  # sigmoids
        y[:, t] = h = (1 - z) * np.tanh(x_n + r * h_n) + z * h
    return y


def launch(g, batch, inputs, hidden, length, stride, scale=1):
    """Gives views of the arrays in the expected buffer. Whatever the caller leaves alone must not change."""
    shapes = {
        "y": (batch, stride, hidden),
        "w_hh": (3 * hidden, hidden),
        "b_ih": (3 * hidden,),
        "x": (batch, stride, inputs),
        "status": (batch,),
        "b_hh": (3 * hidden,),
        "w_ih": (3 * hidden, inputs),
    }
    bounds = {"x": scale, "w_ih": inputs**-0.5, "w_hh": 2 * hidden**-0.5}
    parts, spans = [], {}
    for name, shape in shapes.items():
        start = sum(map(len, parts)) + 3  # after a gap, so that no array is aligned
        parts += [np.full(3, 99.0), g.rng.uniform(-1, 1, np.prod(shape)) * bounds.get(name, 1)]
        spans[name] = slice(start, start + len(parts[-1]))
    data = g.input(np.concatenate(parts), name="data")
    offsets = {name: spans[name].start for name in ("x", "w_ih", "w_hh", "b_ih", "b_hh", "y", "status")}
    g.launch(batch, data, g.uniform(inputs=inputs, hidden=hidden, length=length, stride=stride, **offsets))
    expected = data.values
    g.expect(data, expected, atol=1e-5 if scale == 1 else 1e-4, rtol=0)  # sums round as they grow
    return {name: expected[spans[name]].reshape(shape) for name, shape in shapes.items()}


@case(**SHADER, hidden=[1, 33, 256], length=12, stride=15)
@case(**SHADER, hidden=64, length=[0, 1, 100], stride=100)
@case(**SHADER, hidden=8, length=5, stride=5, scale=200)  # gates that saturate
def gru_layer(g, hidden, length, stride, scale=1):
    arrays = launch(g, 3, 19, hidden, length, stride, scale)
    weights = [arrays[name] for name in ("w_ih", "w_hh", "b_ih", "b_hh")]
    arrays["y"][:, :length] = reference(arrays["x"][:, :length], *weights)
    arrays["status"][:] = DONE


@case(**SHADER, hidden=257, length=2)
@case(**SHADER, hidden=8, length=3)  # longer than its stride
def gru_refusal(g, hidden, length):
    launch(g, 2, 5, hidden, length, stride=2)["status"][:] = REFUSED
