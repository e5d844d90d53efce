"""The places where cases run."""

from __future__ import annotations

from pkgutil import resolve_name

from patchkit.verify.backends.base import Backend

BACKENDS = {
    "cpu": "patchkit.verify.backends.cpu:Cpu",
    "openvino": "patchkit.verify.backends.openvino:OpenVino",
    "cuda": "patchkit.verify.backends.cuda.backend:Cuda",
    "cupy": "patchkit.verify.backends.standalone.cuda_backend:Cupy",
    "wgsl": "patchkit.verify.backends.standalone.wgsl_backend:Wgsl",
}


def load_backends() -> dict[str, Backend]:
    return {name: resolve_name(place)() for name, place in BACKENDS.items()}
