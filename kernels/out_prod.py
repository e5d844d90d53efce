"""The sum of the outer products of two matrices' rows."""

from patchkit.verify import case


@case(layout=["packed", "transposed", "transposed_view"])
def out_prod(g, layout):
    n, m, k = 7, 5, 12
    a = g.random((n, k))
    if layout == "packed":
        b = g.random((m, k))
        values = b.values
    else:
        whole = g.random((k if layout == "transposed" else 3 * k, m))
        b = g.transpose(g.view_2d(whole, k, m, whole.nb[1], 0))
        values = whole.values[:, :k].T
    g.expect(g.out_prod(a, b), values.T @ a.values)
