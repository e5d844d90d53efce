"""The places where cases run."""

from __future__ import annotations

from collections.abc import Mapping

from patchkit.registry.verify_tables import BackendDeclaration
from patchkit.verify.backends.base import Backend


def load_backends(declared: Mapping[str, BackendDeclaration] = {}) -> dict[str, Backend]:
    """A new instance of each, by name, in the order in which they run. A declared one replaces ours."""
    # Imported here, so that importing one backend does not import them all.
    from patchkit.verify.backends.cpu import Cpu
    from patchkit.verify.backends.cuda.backend import Cuda
    from patchkit.verify.backends.declared import DeclaredBackend
    from patchkit.verify.backends.openvino import OpenVino
    from patchkit.verify.backends.standalone.cuda_backend import Cupy
    from patchkit.verify.backends.standalone.wgsl_backend import Wgsl
    from patchkit.verify.backends.vulkan.backend import Vulkan

    ours = Cpu(), OpenVino(), Cuda(), Vulkan(), Cupy(), Wgsl()
    theirs = (DeclaredBackend(*item) for item in declared.items())
    return {backend.name: backend for backend in (*ours, *theirs)}
