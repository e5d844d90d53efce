"""Every tensor that a caller may read after a run has been written."""

from _references import padded, permuted, view

from patchkit.verify import case


@case(last=["reshape", "two_reshapes", "view", "permute", "transpose", "cont"], padding=0)  # control: cont
@case(last=["reshape", "view"], padding=20)
def final_view(g, last, padding):
    x = g.random((6, 4))
    y, values = padded(g, g.scale(x, 3), padding), 3 * x.values
    if last == "reshape":
        g.expect(g.reshape_2d(y, 3, 8), values.reshape(8, 3))
    elif last == "two_reshapes":
        g.expect(g.reshape_3d(g.reshape_1d(y, 24), 2, 3, 4), values.reshape(4, 3, 2))
    elif last == "view":
        g.expect(*view(g, y, values, (3, 2), (6,), 8))
    elif last == "permute":
        g.expect(g.permute(y, 2, 0, 1, 3), permuted(values, (2, 0, 1, 3)))
    else:
        g.expect(g.transpose(y) if last == "transpose" else g.cont(g.transpose(y)), values.T)


@case(middle=["node", "reshape"], padding=[0, 20])
def intermediate_output(g, middle, padding):
    x = g.random((6, 4))
    first, values = g.scale(x, 3), 3 * x.values
    if middle == "reshape":
        first, values = g.reshape_3d(first, 2, 3, 4), values.reshape(4, 3, 2)
    g.expect(first, values)
    g.expect(padded(g, g.scale(first, 5), padding), 5 * values)


@case
def output_marked_later(g):
    """The two graphs differ only in a flag, which a cache of models has to see."""
    for both in (False, True):
        x = g.random(8)
        first = g.scale(x, 3)
        if both:
            g.expect(first, 3 * x.values)
        g.expect(g.scale(first, 5), 15 * x.values)
        g.free()


@case
def view_of_in_place_result(g):
    x, other = g.random((6, 4)), g.random((6, 4))
    y = g.add_inplace(g.scale(x, 3), other)
    g.expect(g.reshape_1d(y, 24), (3 * x.values + other.values).ravel())


@case
def final_cast(g):
    x = g.random((6, 4))
    g.expect(g.cast(g.scale(x, 3), "f16"), 3 * x.values, rtol=2**-11)


@case(last=["reshape", "transpose"])
def view_of_input(g, last):
    """There is nothing to compute, and the input must stay as it is."""
    x = g.random((6, 4))
    g.expect(
        *((g.reshape_1d(x, 24), x.values.ravel()) if last == "reshape" else (g.transpose(x), x.values.T))
    )
