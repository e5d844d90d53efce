"""Mamba's convolution: each channel has a window of weights of its own, which slides over the tokens."""

import itertools

from patchkit.verify import case

FUSIONS = ("none", "silu", "bias+silu")  # what follows the convolution; CUDA runs each chain as one kernel


@case(width=[1, 2, 4, 7, 31])
def ssm_conv_widths(g, width):
    for tokens, fusion in itertools.product((1, 5, 32, 96), FUSIONS):
        expect_conv(g, width, 256, tokens, 2, fusion)


@case(channels=[1, 192, 257])
def ssm_conv_channels(g, channels):
    for width, tokens, fusion in itertools.product((4, 9), (1, 32, 33, 70), FUSIONS):
        expect_conv(g, width, channels, tokens, 2, fusion)


@case(tokens=[33, 64, 95], sanitize=True)
def ssm_conv_tail(g, tokens):
    """A last tile that is not full. Reading past it changes no value, so only a sanitizer can tell."""
    for width in (4, 3, 5, 9, 15):
        expect_conv(g, width, 128, tokens)


@case(sanitize=True)
def ssm_conv_width_edges(g):
    for width, tokens in ((2, 1), (7, 33)):
        expect_conv(g, width, 128, tokens, 2, "bias+silu")


@case(sanitize=True)
def ssm_conv_channel_edges(g):
    for tokens in (5, 33):
        expect_conv(g, 4, 129, tokens, 2, "bias+silu")


@case
def ssm_conv_ragged(g):
    """Nothing is a multiple of anything."""
    for width, channels, tokens in ((2, 33, 1), (7, 191, 33), (70, 5, 45)):
        expect_conv(g, width, channels, tokens, 3, "bias+silu")


@case(channels=[128, 33], backends="cuda")
def ssm_conv_refusals(g, channels):
    """The kernel asserts F32 and packed rows."""
    x, weights, wider = g.random((4, channels)), g.random((4, channels)), g.random((5, channels))
    inputs = {
        "an F16 input": (g.random((4, channels), type="f16"), weights),
        "F16 weights": (x, g.random((4, channels), type="f16")),
        "padded rows": (g.view_2d(wider, 4, channels, wider.nb[1], 0), weights),
    }
    for name, operands in inputs.items():
        g.check(g.refuses(g.ssm_conv(*operands)), f"supports_op accepts {name}")


@case(tokens=[1, 512])
def ssm_conv_mamba(g, tokens):
    """At the size of Mamba 2.8B."""
    expect_conv(g, 4, 5120, tokens, fusion="bias+silu")


@case(bench=True)
def ssm_conv_speed(g):
    expect_conv(g, 4, 8192, 2048)


def expect_conv(g, width, channels, tokens, sequences=1, fusion="none"):
    x, weights = g.random((width - 1 + tokens, channels, sequences)), g.random((width, channels))
    y = g.ssm_conv(x, weights)
    bias = g.random(channels) if "bias" in fusion else None
    y = g.add(y, bias) if bias else y
    y = g.silu(y) if "silu" in fusion else y

    def expected():
        xp = g.xp(x)
        rows, taps = xp.asarray(x.values), xp.asarray(weights.values)
        total = sum(rows[..., tap : tap + tokens] * taps[:, tap, None] for tap in range(width)).swapaxes(1, 2)
        total = total + xp.asarray(bias.values) if bias else total
        return total / (1 + xp.exp(-total)) if "silu" in fusion else total

    g.expect(y, expected, atol=1e-5, rtol=1e-5)
