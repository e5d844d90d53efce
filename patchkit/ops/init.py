"""`patchkit init`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput
from patchkit.core.layout.rules import Layout
from patchkit.core.urls import without_logins
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.context import Context, require_apart, to_store
from patchkit.ops.common.example_case import write_example
from patchkit.ops.common.moving_in import read_tree, save_and_compare
from patchkit.ops.common.result import Result
from patchkit.registry.load import CONFIG, KERNELS
from patchkit.registry.save import create_registry
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder
from patchkit.tree.originals import InPlaceUpstream, is_checkout, unpatched
from patchkit.tree.source import parse_spec
from patchkit.tree.state import read_state
from patchkit.tree.sync import sync_tree


@dataclass(frozen=True, kw_only=True)
class InitResult(Result):
    registry: Path
    tree: Path
    source: str | None  # the pinned SPEC
    example: Path | None  # a first case, if upstream has ggml
    layout: Layout | None  # these three were worked out from the tree, if it had files
    patches: Sequence[str]
    ours: Sequence[str]

    def _json(self) -> dict[str, Any]:
        found = {"patches": [*self.patches], "ours": [*self.ours]}
        return {"registry": str(self.registry), "tree": str(self.tree), "source": self.source, **found}


def init(
    context: Context,
    *,
    tree: StrPath,
    source: StrPath | None = None,
    subdir: StrPath = "",
    empty: bool = False,
) -> InitResult:
    """Start a registry, with the rules and patches that give the tree if that has a copy of `source`."""
    tree = Path(tree).resolve()
    folder = Path(context.named) if context.named else Path("patches", tree.name)
    if (folder / CONFIG).exists():
        raise BadInput(f"{folder} is already a registry", hint="`patchkit bump --to SPEC` moves its pin")
    pinned = None
    if source is not None:
        pinned, upstream = fetch(parse_spec(os.fspath(source), os.fspath(subdir)), context.reporter.task)
        require_apart(tree, upstream.resolve(), folder)
    elif subdir:
        raise BadInput("--subdir is a folder of --source, which is missing")
    elif not tree.is_dir():
        raise BadInput(
            f"there is no folder {tree}", hint="name upstream with --source, and patchkit makes it"
        )
    has_copy = pinned and not empty and Folder(tree)
    found = read_tree(unpatched(upstream.resolve()), tree, context.reporter) if has_copy else None
    create_registry(
        folder, tree, pinned and to_store(pinned, None, context.reporter), found.layout if found else Layout()
    )
    patches = save_and_compare(Context(str(folder), context.reporter), found) if found else []
    if not pinned and not is_checkout(tree) and read_state(tree) is None:
        # A record of the tree as it is, for `capture` to start from.
        sync_tree(tree, InPlaceUpstream(tree, Layout(), registry=folder.resolve()), {})
    example = write_example(Folder(upstream if pinned else tree), folder / KERNELS)
    spec = without_logins(pinned.spec()) if pinned else None
    return InitResult(
        registry=folder,
        tree=tree,
        source=spec,
        example=example,
        layout=found.layout if found else None,
        patches=patches,
        ours=found.ours if found else [],
    )
