"""The convolution that whisper's encoder begins with."""

from patchkit.verify import case
from patchkit.verify.sweep import checked


@case(backends="cpu", kernel=["f16", "f32"])
def conv_1d_windows(g, kernel):
    """ggml_conv_1d asks for windows in F16, whatever the kernel's type."""
    g = checked(g)
    g.expect(g.im2col(g.random((3, 2, 4), type=kernel), g.random((9, 2)), 1, 0, 1, 0, 1, 0, False, "f16"))
