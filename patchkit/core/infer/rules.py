"""From upstream and a copy of it to rules, and the changes that they leave for patches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from posixpath import basename
from typing import NamedTuple

from patchkit.core.errors import Finding, Place
from patchkit.core.files import Changes, Overlay, Snapshot, split_lines
from patchkit.core.ignore import Ignored, pattern_for
from patchkit.core.infer.inlining import find_inlined
from patchkit.core.infer.origins import entries_for, find_origins
from patchkit.core.infer.patterns import covering, type_pattern
from patchkit.core.infer.renamings import Renaming, find_renamings
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.links import leading_out, links_in
from patchkit.core.layout.rules import Layout, Rewrite, is_rewritable
from patchkit.core.layout.way_back import WayBack
from patchkit.core.planning.anchors import LF


class Inferred(NamedTuple):
    layout: Layout
    changes: Changes  # in upstream's terms
    ours: list[str]
    frozen: dict[str, str]  # those of `ours` that look like a copy, and of which source
    unrewritten: list[str]  # files that are left out of rewrites which would suit most of their lines


def infer(upstream: Snapshot, tree: Snapshot) -> Inferred | None:
    """None if no file of the tree comes from upstream."""
    outward = leading_out(tree) | leading_out(upstream)
    alike = {path: it for path, it in find_origins(upstream, tree).items() if not {path, it} & outward}
    if any(it.kind == "link" for it in LaidOut(Layout(entries_for(alike, upstream)), upstream).problems()):
        alike = {path: it for path, it in alike.items() if it not in links_in(upstream)}
    if not alike:
        return None
    firsts = {source: target for target, source in reversed(alike.items())}
    texts = {
        target: (upstream[source].data, tree[target].data)
        for target, source in alike.items()
        if is_rewritable(upstream[source]) and is_rewritable(tree[target])
    }
    renamings = find_renamings({it: pair for it, pair in texts.items() if firsts[alike[it]] == it})
    inlinings = [*_inlinings(upstream, tree, texts, firsts, Layout((), _rewrites(renamings, [*texts])))]
    origins, unrewritten, ignored = dict(alike), list[str](), Ignored(tree)
    while True:  # each round gives up a rule for a file that it cannot make
        own = sorted(it for it in tree if it not in origins and it not in ignored)
        rewrites = [*inlinings, *_rewrites(renamings, [*origins])]
        entries = entries_for(origins, upstream)
        # In a plain copy, a file that the team added is a part of its changes.
        ours = own if entries or rewrites else [it for it in own if it in outward]
        layout = _matching(Layout(entries, rewrites, covering(ours, origins)), upstream)
        edits = {it: tree[it] for it in [*firsts.values(), *{*own}.difference(ours)]}
        changes, stuck = _changes(layout, upstream, tree, edits, origins)
        if not stuck:
            frozen = {it: alike[it] for it in ours if it in alike}
            return Inferred(layout, changes, ours, frozen, sorted({*unrewritten}))
        for path in stuck:
            if path not in edits:
                del origins[path]
            elif any(it.takes(path) for it in inlinings):
                inlinings = [it for it in inlinings if not it.takes(path)]
            else:
                renamings = _sparing(renamings, path, tree[path].data)
                unrewritten.append(path)


def _changes(
    layout: Layout, upstream: Snapshot, tree: Snapshot, edits: Snapshot, origins: Mapping[str, str]
) -> tuple[Changes, list[str]]:
    """With the files that no changes can give. Of several copies of a source, `edits` have one."""
    once = Layout(layout.entries, layout.rewrites, [*layout.ours, *map(pattern_for, origins.keys() - edits)])
    try:
        changes = WayBack(once, upstream, Place).changes(edits, {})
    except Finding as finding:
        stuck = [it.place.file for it in finding.problems if it.place and layout.rewrites_of(it.place.file)]
        if not stuck:
            raise
        return {}, stuck
    made = LaidOut(layout, Overlay(upstream, changes))
    return changes, [it for it in origins if made[it] != tree[it]]


def _rewrites(renamings: Sequence[Renaming], targets: Sequence[str]) -> list[Rewrite]:
    """`files` go by type, so that they take in upstream's new files."""

    def files(spared: frozenset[str]) -> tuple[str, ...]:
        kinds = {type_pattern(it) or pattern_for(it) for it in targets if it not in spared}
        exceptions = (
            f"!{pattern_for(it)}" for it in sorted(targets) if it in spared and type_pattern(it) in kinds
        )
        return (*sorted(kinds), *exceptions) if spared.intersection(targets) else ()

    return [Rewrite(it.old, it.new, files(it.spared)) for it in renamings if {*targets} - it.spared]


def _matching(layout: Layout, upstream: Snapshot) -> Layout:
    """Without the rewrites that have no file left."""
    tree = LaidOut(layout, upstream)
    return Layout(layout.entries, [it for it in layout.rewrites if any(tree.matched_by(it))], layout.ours)


def _sparing(renamings: Sequence[Renaming], path: str, text: bytes) -> list[Renaming]:
    """The file leaves the renamings whose `old` it has, or else all."""
    taking = [it for it in renamings if path not in it.spared]
    bare = [it for it in taking if it.old in text.replace(it.new or b"\0", b"\0")] or taking
    return [it._replace(spared=it.spared | {path}) if it in bare else it for it in renamings]


def _inlinings(
    upstream: Snapshot,
    tree: Snapshot,
    texts: Mapping[str, tuple[bytes, bytes]],
    placed: Mapping[str, str],
    renaming: Layout,
) -> Iterator[Rewrite]:
    """`placed` has the tree's copy of each source."""
    names = {path: basename(path).encode(errors="replace") for path in sorted(upstream) if path.isascii()}
    for target, (old, new) in sorted(texts.items()):
        renamed = partial(renaming.rewritten, target)
        if new.count(LF) > old.count(LF):
            gone = b"".join({*split_lines(renamed(old))} - {*split_lines(new)})
            named = [
                it for it, name in names.items() if renamed(name) in gone and is_rewritable(upstream[it])
            ]
            copies = {
                it: tree[placed[it]].data if it in placed else renamed(upstream[it].data) for it in named
            }
            for lines, source in dict.fromkeys(find_inlined(old, new, copies, renamed)):
                yield Rewrite(lines, lines, (pattern_for(target),), new_from=source)
