from __future__ import annotations

from importlib.resources import files
from pathlib import Path

import click

from patchkit.bundle.pyz import build_pyz
from patchkit.cli import output
from patchkit.cli.options import FOLDER, json_option
from patchkit.core.files import File
from patchkit.tree.disk import write_if_changed


@click.command("cmake")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def command(folder: Path) -> None:
    """Write Patchkit.cmake and patchkit.pyz into DIR, for you to commit.

    With them, whoever builds your project needs only CMake and Python 3.10 or later.

    \b
    Example:
      patchkit cmake cmake
    """
    module = files("patchkit.bundle").joinpath("Patchkit.cmake").read_bytes()
    contents = {folder / "Patchkit.cmake": module, folder / "patchkit.pyz": build_pyz()}
    actions = {
        path: "written" if write_if_changed(path, File(data)) else "unchanged"
        for path, data in contents.items()
    }
    usage = f"""
Commit both. In CMakeLists.txt:
  include({(folder / "Patchkit.cmake").as_posix()})
  patchkit_apply(REGISTRY patches/NAME OUT_VAR patched)
  add_subdirectory(${{patched}} ${{CMAKE_BINARY_DIR}}/NAME)"""
    output.result(
        {"ok": True, "files": [{"path": str(path), "action": action} for path, action in actions.items()]},
        "\n".join([*(f"{action}  {path}" for path, action in actions.items()), usage]),
    )
