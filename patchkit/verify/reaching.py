"""Whether a patch's tests reach it."""

from __future__ import annotations

from collections.abc import Sequence

from patchkit.difftest.engine import Engine
from patchkit.difftest.reach import Span, reach
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import Cause, Comparison, Reach
from patchkit.difftest.target import Target
from patchkit.difftest.targets.command.shared_files import SharedFiles
from patchkit.verify.hunk_lines import spans_of
from patchkit.verify.pairs import PatchedTree


def reach_of(
    name: str,
    patched: PatchedTree,
    side: Side,
    results: Sequence[Comparison],
    engine: Engine,
    tests: SharedFiles,
) -> Reach:
    """If any of these results is a fix, it is those that must reach the patch. `tests` go to both sides."""
    target, fixes = side.target, [it for it in results if it.verdict.is_fix]
    if counts_lines := bool(target.device.ggml_name):
        spans = spans_on(target, patched, name)
    else:
        spans = [Span(path) for path in sorted(patched.plan.paths_of(name)) if path not in tests]
    small = [it for it in results if not it.case.options.bench] or results
    found = reach(side, fixes or small, spans, needs_all=not fixes)
    if not fixes or (counts_lines and found in (Reach.LINES, Reach.NONE)):
        return found
    # No line can be counted, so it must be this patch that makes the difference.
    pair, stock = patched.less(name), patched.pair.before.tree
    others = {path: file for path, file in pair.before.changes.items() if file != stock.get(path)}
    used = {path for it in fixes for path in it.patched.used}
    read = {path for build in side.builds.values() for path in build.read}
    # An edit to a file that was never read made none, and nor did a new file of a backend that was not built.
    is_told = not counts_lines and found is Reach.FILES
    if pair.after is patched.pair.after and all(
        is_told and file and path not in (used if path in stock else read) for path, file in others.items()
    ):
        return Reach.OUTCOME
    again = engine.compare(pair, target, [*{it.case.id: it.case for it in fixes}.values()]).results
    is_needed = any(it.verdict.is_fix or it.stock.cause in (Cause.NO_BUILD, Cause.NO_TEST) for it in again)
    return Reach.OUTCOME if is_needed else Reach.NONE


def spans_on(target: Target, patched: PatchedTree, name: str) -> list[Span]:
    sources = patched.pair.after.sources
    return [it for it in spans_of(patched.plan, name) if target.builder.touched_by(it.file, sources)]
