"""The ggml that was just built, as its own headers declare it."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from patchkit.core.messages import did_you_mean
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.trees import Build


@cache
def load_bindings(path: Path | None) -> dict[str, Any]:
    return runpy.run_path(str(path))


class Library:
    """`library.add` is ggml_add, and `library.TYPE_F32` is GGML_TYPE_F32."""

    def __init__(self, build: Build, under_test: Callable[[], AbstractContextManager[None]]) -> None:
        bindings = load_bindings(build.bindings)
        self.ffi, self.parameters = bindings["ffi"], bindings["PARAMETERS"]
        self._build, self._under_test = build, under_test
        # By full path, the lowest first: then no other ggml on the search path can answer to their names.
        with under_test():
            self._handles = [self.ffi.dlopen(str(build.folder / name)) for name in build.libraries]

    @cached_property
    def upstream(self) -> Library:
        """Its ggml-base, as upstream has it."""
        return Library(self._build.reference, self._under_test) if self._build.reference else self

    def symbol(self, name: str) -> Any:
        full = f"GGML_{name}" if name[0].isupper() else f"ggml_{name}"
        for handle in reversed(self._handles):
            try:
                return getattr(handle, full)
            except (AttributeError, self.ffi.error):
                continue
        # Not an error: stock lacks the op that a patch adds.
        raise StopRun(
            RunOutcome.UNSUPPORTED, f"this ggml has no {full}. {did_you_mean(full, self.parameters)}".strip()
        )

    def __getattr__(self, name: str) -> Any:
        symbol = self.symbol(name)
        if not callable(symbol):
            return symbol

        def call(*arguments: Any) -> Any:
            with self._under_test():
                return symbol(*arguments)

        setattr(self, name, call)  # to look it up costs more than most calls
        return call

    def copy(self, pointer: Any) -> Any:
        """Of a struct. It lives as long as the result does."""
        return self.ffi.new(self.ffi.typeof(pointer), pointer[0])

    def text(self, pointer: Any) -> str:
        return str(self.ffi.string(pointer).decode("utf-8", "replace"))
