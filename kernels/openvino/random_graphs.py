"""Small graphs of random shape. They need the whole llama.cpp series, so no one patch lists them."""

import numpy as np
from _activations import gelu_tanh
from _references import permuted, softmax, view

from patchkit.verify import case

GRAPHS = 20


class Chain:
    """A tensor that grows by one op at a time, and its reference in four dimensions."""

    def __init__(self, g, seed):
        self.g, self.rng = g, np.random.default_rng(seed)
        self.tensor, self.values = self._leaf(self.rng.choice([2, 3, 4, 6], self.rng.integers(1, 5)))

    def _leaf(self, ne):
        kind = self.rng.choice(["weight", "input", "node"])
        tensor = self.g.random(ne, weight=kind == "weight")
        values = tensor.values.reshape(tensor.ne[::-1])
        return (self.g.scale(tensor, 2), 2 * values) if kind == "node" else (tensor, values)

    def _factors(self):
        """Four whole numbers whose product is the number of values."""
        rest, ne = self.values.size, []
        for _ in range(3):
            ne.append(int(self.rng.choice([n for n in range(1, rest + 1) if rest % n == 0])))
            rest //= ne[-1]
        return [*ne, rest]

    def grow(self):
        ops = (self.view, self.reshape, self.permute, self.concat, self.mul_mat, self.gelu, self.soft_max)
        self.tensor, values = self.rng.choice(ops)()
        self.values = np.reshape(values, self.tensor.ne[::-1])
        if self.rng.random() < 0.3:
            self.g.expect(self.tensor, self.values, atol=1e-5)
        if not self.g.is_contiguous(self.tensor) or self.g.is_permuted(self.tensor):
            self.tensor = self.g.cont(self.tensor)

    def view(self):
        whole = self._factors()
        ne = [int(self.rng.integers(1, size + 1)) for size in whole]
        steps = np.cumprod([1, *whole[:3]]).tolist()
        offset = int(np.dot(self.rng.integers(0, np.subtract(whole, ne) + 1), steps))
        return view(self.g, self.tensor, self.values, ne, steps[1:], offset)

    def reshape(self):
        return self.g.reshape_4d(self.tensor, *self._factors()), self.values

    def permute(self):
        axes = self.rng.permutation(4).tolist()
        return self.g.permute(self.tensor, *axes), permuted(self.values, axes)

    def concat(self):
        dim, ne = int(self.rng.integers(4)), list(self.tensor.ne)
        ne[dim] = 2
        other, values = self._leaf(ne)
        return self.g.concat(other, self.tensor, dim), np.concatenate([values, self.values], 3 - dim)

    def mul_mat(self):
        other, values = self._leaf((self.tensor.ne[0], 3))
        return self.g.mul_mat(other, self.tensor), self.values @ values.swapaxes(2, 3)

    def gelu(self):
        return self.g.gelu(self.tensor), gelu_tanh(self.values)

    def soft_max(self):
        return self.g.soft_max(self.tensor), softmax(self.values)


@case(batch=[0, 1, 2, 3], backends="openvino", force=True)
def random_graphs(g, batch):
    """Each is made twice, with other values, so the second meets a cache that holds all the others."""
    for number in [*range(GRAPHS)] * 2:
        chain = Chain(g, [g.job.seed, batch, number])
        for _ in range(3):
            chain.grow()
        g.expect(chain.tensor, chain.values, atol=1e-5)
        g.free()
