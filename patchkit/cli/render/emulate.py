from __future__ import annotations

from patchkit.core.messages import count
from patchkit.ops.emulate import EmulateResult


def text(result: EmulateResult) -> str:
    faults = [f"{fault}\n  {fault.message}" for fault in result.faults]
    summary = f"{result.device}: {count(result.kernels, 'kernel')} launched, {count(len(faults), 'fault')}"
    ending = f"got signal {-result.status}" if result.status < 0 else f"exited with {result.status}"
    return "\n".join([*faults, f"{summary}; the command {ending}" if result.status else summary])
