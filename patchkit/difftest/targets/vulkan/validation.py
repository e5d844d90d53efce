"""Running under Khronos's validation layer, and reading what it says."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.store import Store
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.targets.vulkan.device import has_layer

LAYER = "VK_LAYER_KHRONOS_validation"
MISSING = "Khronos's validation layer was not found"
HINT = "install Debian's vulkan-validationlayers, or name its folder in VK_ADD_LAYER_PATH"
LOG = "validation.log"  # in the folder that the case works in

_SETTINGS = "vk_layer_settings.txt"
_COMMON = {"debug_action": "VK_DBG_LAYER_ACTION_LOG_MSG", "report_flags": "error,warn", "log_filename": LOG}
# Khronos advises against both at once. Older layers know only `enables`.
_PASSES = (
    {
        "enables": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        "syncval_shader_accesses_heuristic": "true",
    },
    {"enables": "VK_VALIDATION_FEATURE_ENABLE_GPU_ASSISTED_EXT"},
)
_MESSAGE = re.compile(r"Validation (Error|Warning): \[ (.*?) \].*?MessageID = \w+(?: \|)?\s+(.*)")
_NEWER_THAN_THE_LAYER = "unknown VkStructureType"  # an old layer says this of every run
_GAVE_UP = re.compile(r"Setup Error|(Validation|GPU-AV) (is being )?disabled", re.IGNORECASE)


def prefixes() -> list[list[str]]:
    if not has_layer(LAYER):
        raise CannotRun(MISSING, hint=HINT)
    store = Store()
    folders = (store.publish({_SETTINGS: store.add(_text(it).encode())}) for it in _PASSES)
    return [["env", f"VK_INSTANCE_LAYERS={LAYER}", f"VK_LAYER_SETTINGS_PATH={it}"] for it in folders]


def race_variables(folder: Path) -> dict[str, str]:
    """For a program that works elsewhere than in this folder, which gets the log. Empty without the layer."""
    (folder / _SETTINGS).write_text(_text(_PASSES[0] | {"log_filename": str(folder / LOG)}), "utf-8")
    return {"VK_INSTANCE_LAYERS": LAYER, "VK_LAYER_SETTINGS_PATH": str(folder)} if has_layer(LAYER) else {}


def _text(settings: dict[str, str]) -> str:
    return "".join(f"khronos_validation.{key} = {value}\n" for key, value in (_COMMON | settings).items())


def interpret(run: CaseRun, folder: Path) -> CaseRun:
    """`folder` is the one that the case worked in."""
    if run.outcome in (RunOutcome.NOT_RUN, RunOutcome.UNSUPPORTED):
        return run
    if not (logs := sorted(folder.glob(f"*{LOG}"))):  # the loader passes over a layer that it cannot load
        return CaseRun(RunOutcome.NOT_RUN, "the validation layer did not start")
    messages = [found for log in logs for found in _MESSAGE.findall(log.read_text("utf-8", "replace"))]
    for level, name, text in messages:
        if _GAVE_UP.search(f"{name} {text}"):
            return CaseRun(RunOutcome.NOT_RUN, f"the validation layer could not check it: {text}")
        if level == "Error" and _NEWER_THAN_THE_LAYER not in text:
            outcome = RunOutcome.CRASH if run.outcome is RunOutcome.CRASH else RunOutcome.WRONG
            finding = f"{name}: {text.partition(' The Vulkan spec states')[0]}"
            return replace(run, outcome=outcome, detail=f"{finding}\n{run.detail}".strip(), parts={})
    return run
