"""The windows of an image as rows, which is the first half of ggml_conv_2d."""

from patchkit.verify import case
from patchkit.verify.sweep import checked


@case(width=[12, 9], types=[("f32", "f32"), ("f32", "f16")])
def im2col_cropped(g, width, types):
    """The left part of an image that is 12 wide, as a view."""
    expect_windows(g, width, *types)


@case(backends="cpu", width=[12, 9])
def im2col_cropped_f16(g, width):
    expect_windows(g, width, "f16", "f16")


def expect_windows(g, width, image_type, output_type):
    g = checked(g)
    kernel, image = g.random((3, 3, 2, 1), type=output_type), g.random((12, 7, 2, 2), type=image_type)
    cropped = g.view_4d(image, width, 7, 2, 2, *image.nb[1:], 0)
    g.expect(g.im2col(kernel, cropped, 1, 2, 1, 1, 1, 1, True, output_type))
