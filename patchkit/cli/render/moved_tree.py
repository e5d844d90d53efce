"""The files that a bump brings into the tree, and those that it takes out."""

from __future__ import annotations

from collections.abc import Iterator

from patchkit.core.messages import count
from patchkit.ops.common.moved_tree import MovedTree

_MOST_LISTED = 50


def sections(tree: MovedTree) -> Iterator[str]:
    for title, paths in (("entering", tree.entering), ("leaving", tree.leaving)):
        rows = [f"  {path}" for path in paths[:_MOST_LISTED]]
        if more := paths[_MOST_LISTED:]:
            rows.append(f"  ... and {len(more)} more, which --json lists")
        if rows:
            yield "\n".join([f"{count(len(paths), 'file')} {title} the tree:", *rows])
