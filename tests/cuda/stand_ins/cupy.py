"""As much of CuPy as finds a device."""

from types import SimpleNamespace

_DEVICE = {"name": b"a stand-in", "major": 9, "minor": 0, "totalGlobalMem": 80 << 30}
cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceProperties=lambda index: _DEVICE))
