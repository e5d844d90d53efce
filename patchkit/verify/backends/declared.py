"""A backend of ggml that upstream.toml declares, in a [backend.NAME] table."""

from __future__ import annotations

import posixpath

from patchkit.core.errors import Problem
from patchkit.core.files import parent_folders
from patchkit.core.messages import did_you_mean
from patchkit.registry.verify_tables import BackendDeclaration
from patchkit.verify.backends.ggml import GgmlBackend, GgmlLibrary, backend_of
from patchkit.verify.building.variants import Sources


class DeclaredBackend(GgmlBackend):
    uses_gpu = True  # it may, so its cases run one at a time unless --gpu-jobs says otherwise
    runs_at_once = 1
    may_lack_toolkit = True

    def __init__(self, name: str, declaration: BackendDeclaration) -> None:
        self.name, self.declaration = name, declaration
        self.ggml_device, self.cmake_options = declaration.device, declaration.cmake
        self.library = GgmlLibrary.named(posixpath.basename(declaration.folders[0]).removeprefix("ggml-"))

    def owns(self, path: str, sources: Sources) -> bool:
        owner = backend_of(path, sources)  # which knows a backend's public header too
        return any(
            path.startswith(f"{folder}/") or (owner and folder == f"{sources.ggml}src/ggml-{owner}")
            for folder in self.declaration.folders
        )

    def touched_by(self, path: str, sources: Sources) -> bool:
        return self.owns(path, sources) or super().touched_by(path, sources)

    def is_in(self, sources: Sources) -> bool:
        """Also where a patch adds it."""
        return not self._absent_folders(sources)

    def cannot_build(self, sources: Sources) -> Problem | None:
        if absent := self._absent_folders(sources):
            folders = {folder for path in sources.upstream for folder in parent_folders(path)}
            hint = did_you_mean(absent[0], folders) or "`folder` starts at the top of the tree"
            return Problem(f"the tree has no folder {absent[0]}", self.declaration.place, hint)
        return super().cannot_build(sources)

    def _absent_folders(self, sources: Sources) -> list[str]:
        paths = (*sources.edited, *sources.upstream)
        return [it for it in self.declaration.folders if not any(path.startswith(f"{it}/") for path in paths)]
