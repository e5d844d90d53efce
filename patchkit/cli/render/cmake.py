"""The result of `cmake`."""

from __future__ import annotations

from patchkit.ops.cmake import MODULE, CMakeResult


def text(result: CMakeResult) -> str:
    usage = f"""
Commit both. In CMakeLists.txt:
  include({(result.folder / MODULE).as_posix()})
  patchkit_apply(REGISTRY patches/NAME OUT_VAR patched)
  add_subdirectory(${{patched}} ${{CMAKE_BINARY_DIR}}/NAME)"""
    return "\n".join([*(f"{action}  {path}" for path, action in result.files.items()), usage])
