"""`patchkit cmake`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from patchkit import bundle
from patchkit.bundle.pyz import build_pyz
from patchkit.core.files import File
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.tree.disk import write_if_changed

MODULE = "Patchkit.cmake"


@dataclass(frozen=True, kw_only=True)
class CMakeResult(Result):
    folder: Path
    files: Mapping[Path, str]  # "written" or "unchanged"

    def _json(self) -> dict[str, Any]:
        return {"files": [{"path": str(path), "action": action} for path, action in self.files.items()]}


def cmake(context: Context, folder: StrPath) -> CMakeResult:
    """Write Patchkit.cmake and patchkit.pyz into a folder. They are the same for every registry."""
    folder = Path(folder)
    contents = {
        folder / MODULE: files(bundle).joinpath(MODULE).read_bytes(),
        folder / "patchkit.pyz": build_pyz(),
    }
    actions = {
        path: "written" if write_if_changed(path, File(data)) else "unchanged"
        for path, data in contents.items()
    }
    return CMakeResult(folder=folder, files=actions)
