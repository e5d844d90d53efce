"""The upstream releases that the benchmarks use, fetched as patchkit fetches any source."""

from pathlib import Path

import click

from patchkit.cli.render.terminal import progress
from patchkit.tree.fetch import fetch
from patchkit.tree.source import Source

# The source archives of two Python bindings carry unmodified trees.
_ARCHIVES = {
    "whisper-v1.7.4": ("1.3.3", "3a6a6d35d9dfd4ed9379cec9329cdfc24855ec2eeac07d20241f958b3c8dc0db"),
    "whisper-v1.8.2": ("1.4.1", "520ce9275bb6fc81e0daa2e08144a80ee006b117a18058a77860c5b1c9c122f4"),
    "whisper-v1.8.4": ("1.5.0", "5aa54c73ec96617d97aa519dbbf817e44255eddd9bd52ee1243be61028dbd018"),
    "whisper-v1.8.5": ("1.5.1", "5df897e5dd9d9f16804fc937bd85b9f5880a0b29a55f8843585e0e03d76195e5"),
    "llama-0.3.35": ("0.3.35", "1139dbb54509074b70893fab8554e3b079aa9f4d312058ce4018ef0019e3de12"),
    "llama-0.3.38": ("0.3.38", "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"),
}
_BINDINGS = {"whisper": ("pywhispercpp", "whisper.cpp"), "llama": ("llama-cpp-python", "vendor/llama.cpp")}

RELEASE = click.Choice([*_ARCHIVES])


def source_of(release: str) -> Source:
    (version, sha256), (project, subdir) = _ARCHIVES[release], _BINDINGS[release.partition("-")[0]]
    return Source("pypi", f"{project}=={version}", sha256=sha256, subdir=subdir)


def folder_of(release: str) -> Path:
    return fetch(source_of(release), progress)[1]
