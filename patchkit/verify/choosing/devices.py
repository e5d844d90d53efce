"""`--device`: which backends give way to their emulators."""

from __future__ import annotations

from collections.abc import Mapping

from patchkit.core.errors import BadInput
from patchkit.verify.backends.base import Backend
from patchkit.verify.choosing.options import VerifyOptions


def on_device(backends: Mapping[str, Backend], options: VerifyOptions) -> dict[str, Backend]:
    """The same names, with an emulator in the place of each backend that is to run on one."""
    kind, colon, architecture = options.device.partition(":")
    if options.device in ("", "gpu"):
        return dict(backends)
    if kind != "emulated" or (colon and not architecture):
        hint = "choose from gpu, emulated, and emulated:ARCHITECTURE, as in emulated:sm_75"
        raise BadInput(f"there is no device named {options.device!r}", hint=hint)
    emulators = {name: found for name, item in backends.items() if (found := item.emulator(architecture))}
    for name in options.backends:
        if name not in emulators and (
            backends[name].uses_gpu or emulators.keys().isdisjoint(options.backends)
        ):
            raise BadInput(f"the {name} backend has no emulated device", hint="leave out --device")
    return {**backends, **emulators}
