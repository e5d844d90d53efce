"""What concerns Intel's GPU plugin: on a real one, on the CPU as a control, and against a stand-in."""

import ctypes
import re

from patchkit.verify import case

PRECISION = "GGML_OPENVINO_GPU_PRECISION"
EXTENSIONS = ("clEnqueueMemFillINTEL", "clEnqueueMemcpyINTEL")


def _stand_in(device, **env):
    return {
        "backends": "openvino",
        "preload": "stand_in_gpu.cpp",
        "env": {"GGML_OPENVINO_DEVICE": device, **env},
    }


def opencl_platform(g, platforms):
    backend = ctypes.CDLL(str(g.job.build.folder / "libggml-openvino.so"))
    for extension in EXTENSIONS:  # only a buffer on a real GPU would lead to these, so call them directly
        function = f"ggml_openvino_get_{extension}"
        backend[f"_Z{len(function)}{function}v"]()
    picked = dict(re.findall(r"stand-in: (\w+) on (\w)", g.log))
    wanted = dict.fromkeys(("clCreateContext", *EXTENSIONS), "I") if "I" in platforms else {}
    g.check(picked == wanted, f"of the platforms {platforms} it picked {picked}")


for _platforms in ("NI", "CNI", "N", "IN"):  # control: IN
    case(opencl_platform, platforms=_platforms, **_stand_in("GPU", STAND_IN_PLATFORMS=_platforms))


def _two_adds(g, gemm, total, bias):
    """(residual + GEMM) + input, with the GEMM and the inner sum on the given sides."""
    weight, x, residual, other = (
        g.random((64, 64), -0.2, 0.2, weight=True),
        *(g.random((64, 16)) for _ in range(3)),
    )
    y, reference = g.mul_mat(weight, x), x.values @ weight.values.T
    if bias:
        row = g.random(64, weight=True)
        y, reference = g.add(y, row), reference + row.values
    y = g.add(y, residual) if gemm == "left" else g.add(residual, y)
    y = g.add(y, other) if total == "left" else g.add(other, y)
    return y, reference + residual.values + other.values, (x, residual, other)


SIDES = {"gemm": ["left", "right"], "total": ["left", "right"]}


@case(**SIDES, bias=[False, True], backends="openvino", device="GPU")
def gemm_two_adds_on_gpu(g, gemm, total, bias):
    y, reference, _ = _two_adds(g, gemm, total, bias)
    g.expect(y, reference, atol=2e-2)  # allows F16; a lost term is off by up to 1


@case(gemm=["left", "right"], total="left", bias=True)
def gemm_two_adds(g, gemm, total, bias):
    y, reference, _ = _two_adds(g, gemm, total, bias)
    g.expect(y, reference, atol=1e-5)


def _adds_after_gemms(g, y, reference, inputs):
    """In the model that a GPU would be given, which is computed on the CPU to see that it is still right."""
    import openvino

    g.failure(y)
    core = openvino.Core()
    model = core.read_model("IR_naive.xml")
    values = {tensor.name: tensor.values[None, None] for tensor in inputs}
    result = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(values)[0]
    g.compare(result, reference, atol=1e-5)
    return [_adds_after(op) for op in model.get_ops() if op.get_type_name() == "MatMul"]


def _adds_after(node):
    """Not counting one that belongs to another GEMM, which it follows directly."""
    user = next(iter(node.output(0).get_target_inputs())).get_node()
    others = [value.get_node() for value in user.input_values() if value.get_node().name != node.name]
    is_taken = node.get_type_name() != "MatMul" and any(other.get_type_name() == "MatMul" for other in others)
    return 1 + _adds_after(user) if user.get_type_name() == "Add" and not is_taken else 0


@case(**_stand_in("GPU.1", GGML_OPENVINO_DUMP_IR=1))
def two_gemms_model_for_gpu(g):
    weight, inputs = g.random((8, 8), weight=True), [g.random((8, 4)) for _ in range(4)]
    a, b, residual, other = inputs
    y = g.add(g.add(g.add(g.mul_mat(weight, a), residual), g.mul_mat(weight, b)), other)
    reference = (a.values + b.values) @ weight.values.T + residual.values + other.values
    adds = _adds_after_gemms(g, y, reference, inputs)
    g.check(adds == [1, 1], f"{adds} adds follow the GEMMs")


@case(**SIDES, bias=False, **_stand_in("GPU.1", GGML_OPENVINO_DUMP_IR=1))
@case(gemm="right", total="left", bias=True, **_stand_in("GPU.1", GGML_OPENVINO_DUMP_IR=1))
def gemm_model_for_gpu(g, gemm, total, bias):
    """No evidence of what a GPU does, so the patch does not list it."""
    adds = _adds_after_gemms(g, *_two_adds(g, gemm, total, bias))
    g.check(adds == [1 + bias], f"{adds} adds follow the GEMM")


@case(backends="openvino", device="GPU", env={PRECISION: "f32"})
def gpu_precision(g):
    """It starts with MUL_MAT, for which the backend asks for speed, and its sums are beyond F16."""
    weight, x = g.random((256, 16), 20, 40, weight=True), g.random((256, 8), 20, 40)
    g.expect(g.mul_mat(weight, x), x.values @ weight.values.T)


@case(backends="openvino", env={PRECISION: "f16"})
def gpu_precision_spares_cpu(g):
    x = g.random(64, 1e5, 1e6)
    g.expect(g.scale(x, 2), 2 * x.values)


@case(**_stand_in("GPU.1", **{PRECISION: "f64"}))
def gpu_precision_misspelt(g):
    g.check(f"{PRECISION} must be f16 or f32" in g.log, "a wrong value passed in silence")
