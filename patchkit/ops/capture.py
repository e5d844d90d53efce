"""`patchkit capture`."""

from __future__ import annotations

from pathlib import Path

from patchkit.core.model import option_name_error
from patchkit.ops.common.arguments import Names, Paths, UsageError, names_in, paths_in, receiver_name
from patchkit.ops.common.capturing import capture_into
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import EditResult


def capture(
    context: Context,
    patch: str,
    paths: Paths = (),
    *,
    message: str | None = None,
    when: str | None = None,
    run: str | None = None,
    ignored: bool = False,
    case: Names = (),
    dry_run: bool = False,
) -> EditResult:
    """Turn hand edits in the tree, or what the shell command `run` does, into hunks of a patch."""
    cases, chosen = names_in(case), [*map(Path, paths_in(paths))]
    if bad := [case for case in cases if not case.isprintable() or len(case.split()) != 1]:
        raise UsageError(f"--case takes the name of a case, not {bad[0]!r}.")
    if run is not None and not run.strip():
        raise UsageError("--run takes a command.")
    if when is not None and (fault := option_name_error(when)):
        raise UsageError(f"An option cannot be named {when!r}: {fault}.")
    name = receiver_name(context.registry, patch, message)
    return capture_into(
        context,
        name,
        chosen,
        message=message,
        when=when,
        run=run,
        ignored=ignored,
        cases=cases,
        dry_run=dry_run,
    )
