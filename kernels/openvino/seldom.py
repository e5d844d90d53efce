"""Paths through the patches that ordinary graphs do not take. These are controls, which pass on stock too."""

from pathlib import Path

import numpy as np
from _references import padded, rope, rotate, view

from patchkit.verify import case


def _stand_in(**env):
    return {
        "backends": "openvino",
        "preload": "stand_in_gpu.cpp",
        "env": {"GGML_OPENVINO_DEVICE": "GPU", **env},
    }


@case(loader="empty", **_stand_in(STAND_IN_PLATFORMS=""))
@case(loader="failing", **_stand_in(STAND_IN_PLATFORMS="I", STAND_IN_ONLY_COUNTS=1))
def no_opencl_platform(g, loader):
    g.check("stand-in: " not in g.log, "it used a platform that it was not given")
    g.check("OpenCL platform" in g.log, "it did not say that there is none")


@case(backends="openvino", env={"GGML_OPENVINO_COMPILED_MODEL_CACHE_DIR": "blobs"})
def model_cached_on_disk(g):
    """A new backend imports the model of a large graph that the last one saved.

    With no ROPE in the graph, upstream hashes uninitialized memory into the key: see docs/openvino.md.
    """
    Path("blobs").mkdir(exist_ok=True)
    x, positions = g.random((16, 2, 4)), g.input(np.arange(4))
    g.set_input(positions)
    y, saved = padded(g, rope(g, x, positions), 20), []
    for _ in range(2):
        g.expect(y, rotate(x.values, positions.values), atol=1e-5)
        g.run()
        saved.append({path: path.stat().st_mtime_ns for path in Path("blobs").iterdir()})
        g.ggml.backend_free(g.handle)
        g.handle = g.ggml.backend_init_by_name(g.job.ggml_device.encode(), g.ggml.ffi.NULL)
    g.check(saved[0], "it saved no model")
    g.check(saved[0] == saved[1], "it compiled the model again")


@case(backends="openvino")
def input_in_host_memory(g):
    """As ggml's scheduler passes the CPU backend's results. Such an input has no OpenVINO tensor."""
    ggml, x = g.ggml, g.random((8, 4))
    buffer = ggml.backend_buft_alloc_buffer(ggml.backend_cpu_buffer_type(), ggml.nbytes(x.pointer))
    ggml.backend_tensor_alloc(buffer, x.pointer, ggml.backend_buffer_get_base(buffer))
    y = g.scale(x, 2)
    for _ in range(2):
        x.set(g.rng.uniform(-1, 1, (4, 8)))
        g.expect(y, 2 * x.values)
        g.run()


@case(backends="openvino")
def graph_of_one_view(g):
    x = g.random(32)
    g.expect(*view(g, x, x.values, (8,), offset=16))


@case(backends="openvino", env={"GGML_OPENVINO_DEBUG_NODE": "middle"})
def debug_node(g):
    """It is printed at every run, and not only when the model is compiled."""
    x = g.random(8)
    g.expect(g.scale(g.set_name(g.scale(x, 2), "middle"), 3), 6 * x.values)
    g.run(times=2)
    printed = g.log.count("Output name: __debug_middle")
    g.check(printed == 2, f"it was printed {printed} times in 2 runs")


@case(backends="openvino")
def heads_in_a_large_graph(g):
    """An LLM's own reshapes: into heads, and back."""
    x = g.random((12, 5))
    heads = g.reshape_3d(padded(g, x, 20), 4, 3, 5)
    g.expect(g.scale(g.reshape_2d(heads, 12, 5), 2), 2 * x.values)


@case(backends="openvino")
def empty_view(g):
    """That of a weight still fails to translate: see docs/openvino.md."""
    other, x = g.random((8, 4)), g.random((8, 3))
    g.expect(g.concat(x, g.view_2d(other, 8, 0, other.nb[1], 0), 1), x.values)


@case(backends="openvino")
def view_of_permuted(g):
    x = g.random((4, 3, 5))
    turned = g.permute(x, 0, 2, 1, 3)
    whole = g.view_3d(turned, 4, 5, 3, turned.nb[1], turned.nb[2], 0)
    g.expect(g.cont(whole), x.values.swapaxes(0, 1))
