"""Finding glslc, Vulkan's headers and its loader."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.compiler import prerequisites
from patchkit.difftest.tools import BuildFailed, compiler, run

_OLDEST_HEADERS = 272  # 1.3.272 brought VK_EXT_layer_settings, which ggml uses


def install_hint(debian: str, conda: str) -> str:
    return f"install Debian's {debian}, or conda-forge's {conda} with VULKAN_SDK set to its prefix"


def prefixes() -> list[Path]:
    """These come before the system's folders."""
    listed = (os.environ.get(name, "") for name in ("VULKAN_SDK", "CMAKE_PREFIX_PATH", "CONDA_PREFIX"))
    return [Path(item).absolute() for items in listed for item in items.split(os.pathsep) if item]


def find_glslc() -> str:
    for candidate in (*(f"{prefix}/bin/glslc" for prefix in prefixes()), "glslc"):
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise CannotRun(
        "glslc, which compiles Vulkan's shaders, was not found", hint=install_hint("glslc", "shaderc")
    )


def find_headers() -> Path:
    """The include folder."""
    versions = {}
    for folder in _include_folders("vulkan/vulkan.hpp"):
        found = re.search(rb"#define VK_HEADER_VERSION (\d+)", (folder / "vulkan/vulkan_core.h").read_bytes())
        versions[folder] = int(found[1]) if found else 0
        if versions[folder] >= _OLDEST_HEADERS:
            return folder
    hint = install_hint("libvulkan-dev (from Debian 13 or Ubuntu 24.04 on)", "libvulkan-headers")
    for folder, version in versions.items():
        message = (
            f"Vulkan's headers in {folder} are revision {version}, and ggml needs {_OLDEST_HEADERS} or later"
        )
        raise CannotRun(message, hint=hint)
    raise CannotRun("Vulkan's headers were not found", hint=hint)


def find_spirv_headers() -> Path:
    """The include folder."""
    for folder in _include_folders("spirv/unified1/spirv.hpp"):
        return folder
    raise CannotRun("SPIR-V's headers were not found", hint=install_hint("spirv-headers", "spirv-headers"))


def find_loader() -> Path:
    """The system's comes first here, since it knows where the system's drivers are."""
    for name in ("libvulkan.so.1", "libvulkan.1.dylib"):
        of_system = Path(run([*compiler(), f"-print-file-name={name}"], "find Vulkan's loader").strip())
        for path in (of_system, *(prefix / "lib" / name for prefix in prefixes())):
            if path.is_absolute() and path.exists():
                return path.parent.resolve() / name
    raise CannotRun("Vulkan's loader was not found", hint=install_hint("libvulkan1", "libvulkan-loader"))


def _include_folders(header: str) -> list[Path]:
    folders = [prefix / "include" for prefix in prefixes()]
    with suppress(BuildFailed):
        rule = run([*compiler(), "-xc++", "-M", "-"], f"find {header}", stdin=f"#include <{header}>\n")
        folders += [
            Path(it.removesuffix(header)).absolute() for it in prerequisites(rule) if it.endswith(header)
        ]
    return [folder for folder in folders if (folder / header).exists()]
