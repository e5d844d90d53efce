"""What a new upstream does to the tree, and whether the rules still mean what they did."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property
from posixpath import basename, dirname, splitext

from patchkit.core.errors import Place, Problem
from patchkit.core.ignore import matched_by
from patchkit.core.layout.absent import PLACE_IT, absence_problems, binary_sources
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.needs import Need, PlacedSources, is_header, is_source
from patchkit.core.layout.rules import Layout, Rewrite, is_rewritable
from patchkit.core.layout.unmatched import unmatched_ours, unmatched_patterns
from patchkit.core.messages import count, printable
from patchkit.core.planning.plan import Plan
from patchkit.core.renames import find_renames


class TreeChange:
    """`held` are the paths that the tree has of the old plan, and `ours` the user's own files in it."""

    def __init__(
        self, layout: Layout, old: Plan, new: Plan, held: Collection[str], ours: Collection[str]
    ) -> None:
        self._layout, self._old, self._new, self._ours = layout, old, new, ours
        self._before, self._after = LaidOut(layout, old.view()), LaidOut(layout, new.view())
        self._held = self._before.keys() & held
        self._added = self._after.files.keys() - self._before.files.keys()

    def problems(self) -> list[Problem]:
        return [
            *self._patterns(),
            *absence_problems(self._layout, self._new),
            *self._renamed_past_a_rule(),
            *(problem for rewrite in self._layout.rewrites for problem in self._not_rewritten(rewrite)),
            *(self._lacks(need) for need, is_compiled in self._needs if is_compiled),
            *binary_sources(self._after),
            *self._unplaced(it for it, matters in self._new_sources.items() if matters),
        ]

    def warnings(self) -> Iterator[Problem]:
        yield from (self._lacks(need) for need, is_compiled in self._needs if not is_compiled)
        yield from self._unplaced(it for it, matters in self._new_sources.items() if not matters)

    def _unplaced(self, paths: Iterable[str]) -> Iterator[Problem]:
        if paths := sorted(paths):
            message = f"nothing places {count(len(paths), 'new source file')} beside those of the tree"
            yield Problem(message, self._layout.place, PLACE_IT, "\n".join(paths), "layout")

    @cached_property
    def _new_sources(self) -> dict[str, bool]:
        """Those near the tree that it lacks, and whether a build may want each.

        Only a header can be seen to be unused: a static constructor has no caller.
        """
        layout, (before, after) = self._layout, self._sources
        listed, needed = after.named_by_build - before.named_by_build, {it.missing for it, _ in self._needs}
        headers = {_stem(it) for it in self._added if is_header(it) and layout.targets(it)}
        found = {}
        for path in (it for it in self._added - needed if is_source(it) and layout.lacks(it)):
            if basename(path) in listed or layout.keeps_out(path):
                found[path] = True
            elif not layout.excludes(path) and (
                dirname(path) in self._after.folders or _stem(path) in headers
            ):
                found[path] = not is_header(path)
        return found

    @cached_property
    def _sources(self) -> tuple[PlacedSources, PlacedSources]:
        before, after, ours = self._before, self._after, self._ours
        return PlacedSources(before, self._held, ours), PlacedSources(after, after, ours)

    def _patterns(self) -> Iterator[Problem]:
        layout, ours = self._layout, self._ours
        before, after = (
            [*unmatched_patterns(layout, plan), *unmatched_ours(layout, plan, ours)]
            for plan in (self._old, self._new)
        )
        return (it.problem("no longer matches") for it in after if it not in before)

    @cached_property
    def _renames(self) -> dict[str, str]:
        """Old path by new. A file that changes only its extension need not keep its text."""
        old, new = self._before.files, self._after.files
        placed = Layout(self._layout.entries).targets
        gone = sorted(it for it in old.keys() - new.keys() if placed(it))
        stems = {splitext(it)[0]: it for it in gone if is_source(it)}
        added = {path: new[path] for path in self._added if gone}
        same_stem = {it: stems[stem] for it in added if is_source(it) and (stem := splitext(it)[0]) in stems}
        return same_stem | find_renames(old, {**dict.fromkeys(gone), **added})

    def _renamed_past_a_rule(self) -> Iterator[Problem]:
        layout = self._layout
        for new, old in sorted(self._renames.items()):
            message = f"upstream renamed {old} to {new}"
            if layout.targets(old) and layout.lacks(new):
                yield Problem(f"{message}, which nothing places", layout.place, PLACE_IT, kind="layout")
            elif layout.targets(new) and not layout.targets(old):
                message += ", which enters the tree though `ours` kept it out before"
                hint = "name it in `ours` too, or give it a [[layout]] of its own"
                if not any(entry.source == new for entry in layout.entries):
                    yield Problem(message, layout.place, hint, kind="layout")

    def _not_rewritten(self, rewrite: Rewrite) -> Iterator[Problem]:
        """Files that it passes over, though it took them under their old name, or took every source."""
        if not rewrite.files:
            return
        before = _passed_over(self._before, rewrite)
        took_all = not any(is_source(it) for it in before & self._held)
        taken = {self._before.source_of(it) for it in self._before if rewrite.takes(it)}
        took_all = took_all and any(map(is_source, taken))
        for target in sorted(_passed_over(self._after, rewrite) - (before & self._held)):
            if (took_all and is_source(target)) or self._renames.get(self._after.source_of(target)) in taken:
                message = f"{target} has {printable(rewrite.old)!r}, and `files` leaves it out of the rewrite"
                hint = f'add "/{target}" to `files`, or "!/{target}" if it is to stay as it is'
                yield Problem(message, rewrite.place, hint, kind="rewrite")

    @cached_property
    def _needs(self) -> list[tuple[Need, bool]]:
        """The first new need of each file, and whether a build of the old tree may compile that line."""
        before, after = self._sources
        near = {it for it in self._after.files if it in self._added or dirname(it) in self._after.folders}
        old = [*before.needs(near - self._added)]
        # The old tree could not be built with these, so no build of it defines them.
        undefined = {it.macros for it in old if it.macros and not it.function}
        families = tuple(it[: it.rindex("_") + 1] for macros in undefined for it in macros if "_" in it)

        @cache
        def is_new(macro: str) -> bool:
            """Another switch of that kind. Any other macro, such as NDEBUG, may come from the toolchain."""
            is_switch = macro.startswith(families)
            return is_switch and macro not in after.named_by_build and not before.mentions(macro)

        found: dict[str, tuple[Need, bool]] = {}
        for need in after.needs(near):
            name = need.function or need.missing
            was_lacking = any((it.function or it.missing) == name and it.macros <= need.macros for it in old)
            if was_lacking or self._layout.is_unneeded(need.missing):
                continue
            is_compiled = not any(map(is_new, need.macros)) and not any(it <= need.macros for it in undefined)
            if need.missing not in found or is_compiled > found[need.missing][1]:
                found[need.missing] = need, is_compiled
        return [*found.values()]

    def _lacks(self, need: Need) -> Problem:
        what = f"uses {need.function} of" if need.function else "includes"
        when = f" under {' and '.join(sorted(need.macros))}" if need.macros else ""
        targets = self._layout.targets(need.missing)
        fault = f"that name does not find at {targets[0]}" if targets else "nothing places"
        message = f"{Place(need.target, need.line)} now {what} {need.missing}{when}, which {fault}"
        return Problem(message, self._layout.place, PLACE_IT, kind="layout")


def _stem(path: str) -> str:
    return splitext(basename(path))[0]


def _passed_over(tree: LaidOut, rewrite: Rewrite) -> set[str]:
    """The files with `old` of which no rewrite of that text says anything."""
    alike = (it for it in tree.layout.rewrites if it.old == rewrite.old)
    named = matched_by(tuple(pattern.removeprefix("!") for it in alike for pattern in it.files or ["*"]))
    files = ((it, tree[it]) for it in tree if it not in named)
    return {target for target, file in files if is_rewritable(file) and rewrite.is_in(file.data)}
