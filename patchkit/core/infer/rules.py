"""From upstream and a copy of it to rules, and the changes that they leave for patches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial
from posixpath import basename
from typing import NamedTuple

from patchkit.core.errors import Finding, Place
from patchkit.core.files import Changes, Overlay, Snapshot, split_lines
from patchkit.core.ignore import Ignored, pattern_for
from patchkit.core.infer.inlining import find_banner, find_inlined
from patchkit.core.infer.origins import entries_for, find_origins
from patchkit.core.infer.patterns import all_but, covering
from patchkit.core.infer.renamings import Renaming, find_renamings
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.links import leading_out, links_in
from patchkit.core.layout.rules import Layout, Rewrite, is_rewritable
from patchkit.core.layout.way_back import WayBack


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
    inlinings = [*_inlinings(upstream, tree, texts, firsts, Layout((), _rewrites(renamings, texts.keys())))]
    origins, ignored = dict(alike), Ignored(tree)
    generated = {path for path in texts if any(it.takes(path) for it in inlinings)}
    banners: dict[str, Rewrite] = {}
    unrewritten: set[str] = set()
    while True:  # each round mends or gives up a rule for a file that the rules cannot make
        own = sorted(it for it in tree if it not in origins and it not in ignored)
        rewrites = [*inlinings, *_rewrites(renamings, origins.keys()), *banners.values()]
        entries = entries_for(origins, upstream)
        # In a plain copy, a file that the team added is a part of its changes.
        ours = own if entries or rewrites else [it for it in own if it in outward]
        layout = _matching(Layout(entries, rewrites, covering(ours, origins)), upstream)
        edits = {it: tree[it] for it in [*firsts.values(), *{*own}.difference(ours)]}
        changes, stuck = _changes(layout, upstream, edits, origins.keys() - edits.keys())
        for path in stuck:
            if any(it.takes(path) for it in inlinings):
                inlinings = [it for it in inlinings if not it.takes(path)]
            else:
                renamings = _sparing(renamings, path, tree[path].data)
        if stuck:
            unrewritten |= stuck
            continue
        made = LaidOut(layout, Overlay(upstream, changes))
        wrong = [it for it in origins if it not in edits and made[it] != tree[it]]
        if not wrong:
            copies = (it for it in ours if it in alike)
            frozen = {
                it: alike[it] for it in copies if it in generated or basename(it) == basename(alike[it])
            }
            return Inferred(layout, changes, ours, frozen, sorted(unrewritten))
        for path in wrong:
            if path not in banners and (banner := find_banner(made[path].data, tree[path].data)):
                banners[path] = Rewrite(*banner, (pattern_for(path),))
            else:
                del origins[path]


def _changes(
    layout: Layout, upstream: Snapshot, edits: Snapshot, copies: Set[str]
) -> tuple[Changes, set[str]]:
    """Or else the files that have no way back. `copies` are those of a source that `edits` have too."""
    once = Layout(layout.entries, layout.rewrites, [*layout.ours, *map(pattern_for, copies)])
    try:
        return WayBack(once, upstream, Place).changes(edits, {}), set()
    except Finding as finding:
        named = (it.place.file for it in finding.problems if it.place)
        if stuck := {*filter(layout.rewrites_of, named)}:
            return {}, stuck
        raise


def _rewrites(renamings: Sequence[Renaming], targets: Set[str]) -> list[Rewrite]:
    return [
        Rewrite(old, new, tuple(all_but(spared & targets, targets)) if spared & targets else ())
        for old, new, spared in renamings
        if targets - spared
    ]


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
        if gone := b"".join({*split_lines(renamed(old))} - {*split_lines(new)}):
            named = [
                it for it, name in names.items() if renamed(name) in gone and is_rewritable(upstream[it])
            ]
            copies = {
                it: tree[placed[it]].data if it in placed else renamed(upstream[it].data) for it in named
            }
            for lines, source in dict.fromkeys(find_inlined(old, new, copies, renamed)):
                yield Rewrite(lines, lines, (pattern_for(target),), new_from=source)
