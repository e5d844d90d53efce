"""The checks of a change whose lines upstream moved. It may depend on what they left behind."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from posixpath import basename

from patchkit.core.carry.definitions import DefinitionTracker
from patchkit.core.carry.results import CarriedChange, Doubt, HunkResult
from patchkit.core.carry.source_text import is_significant
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.messages import printable
from patchkit.core.model import Edit, Patch
from patchkit.core.planning.view import PlacedHunk
from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.comments import without_comments
from patchkit.core.scopes.names import globals_in, variables_in
from patchkit.core.scopes.outline import is_c_like

# An unindented function, type, variable or macro of some name. A prototype does not match.
_DEFINITION = rb"^(?:#[ \t]*define[ \t]+%b\b|(?=\w)[^;{}()\n]*\b%b\s*(?:\([^;{}]*\{|[\[{=<]|:(?!:)))"
_NOT_THE_PRODUCT = re.compile(r"(?<![a-z])(?:test|example|bench|benchmark)s?(?![a-z])")


def move_doubts(trees: TreePair, changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    yield from ((it, why) for it in changes if (why := _may_be_a_copy(trees, it.old, it.place)))
    for change in (it for it in changes if not it.is_only_comment):
        old, new = change.old, change.place
        if (line := _crossing_line(old, new)) is not None:
            yield change, f"upstream moved `{printable(new.text.lines[line].strip())}` to its other side"
        if new.path == trees.new_path_of(old.path):
            continue
        if old.definition and len(DefinitionTracker(trees, old.path, old.definition).same_named) > 1:
            yield change, f"more than one file now has a `{printable(old.name)}`"
        if not old.signature.endswith(new.signature):  # it may lose a `static`
            yield change, f"it is in {new.path}, under another signature"
        if not is_c_like(new.path) or _is_included_under_a_condition(trees, old, new.path):
            yield change, f"{new.path} may be read under other conditions"


def _may_be_a_copy(trees: TreePair, old: LineRange, new: LineRange) -> str:
    """Lines have moved only if their old home is gone, and nothing else has taken its name."""
    home = trees.new_path_of(old.path)
    if _NOT_THE_PRODUCT.search(new.path) and not _NOT_THE_PRODUCT.search(old.path):
        return f"{new.path} may hold only a copy of these lines"
    header = _method_header(old)
    if header and header != _method_header(new) and len(new.text.find(header)) >= len(old.text.find(header)):
        return "its function is still there, and this one has another signature"
    if not old.definition or (old.name == b"main" and new.path != home):  # only the file names them
        is_left = new.path != home and home in trees.new
        return f"{home} is still there, and {new.path} may hold a copy" if is_left else ""
    partner = trees.alignment(old.path, home).partners.get(old.definition)
    if (new.path, new.definition, new.signature) == (home, partner, old.signature):
        return _lost_to_another(trees, old, new)
    if partner and new.name != old.name:
        return ""  # a helper of its function, which the check of scopes sees
    pattern = re.compile(_DEFINITION % (re.escape(old.name), re.escape(old.name)), re.M)
    for path in (home, *(trees.files_mentioning(old.path, old.name) if new.path != home else ())):
        was, now = trees.old_text(old.path if path == home else path), trees.new_text(path)
        arrived = path == new.path and new.name == old.name
        others = len(pattern.findall(was.data)) - (path == home)
        if (path == home or path != new.path) and len(pattern.findall(now.data)) - arrived > max(others, 0):
            return f"{path} has another `{printable(old.name)}`, which it may be meant for"
    return ""


def _lost_to_another(trees: TreePair, old: LineRange, new: LineRange) -> str:
    """A function may keep its name, while a new one has its text."""
    assert old.definition
    if other := DefinitionTracker(trees, old.path, old.definition).most_alike():
        wanted = {*filter(is_significant, old.keys)} or {*old.edges}
        if wanted <= {*new.text.keys[other.start : other.end]}:
            return f"`{printable(other.name)}` is now more like the function that it was written for"
    return ""


def _method_header(run: LineRange) -> list[bytes]:
    """The keys of the signature of a function in a class or a namespace, which is no definition itself."""
    above = run.outline.scope_above
    named = [it for it in above(run.start) if it.kind is BlockKind.NAMED]
    if len(named) < 2:
        return []
    last = next(n for n in reversed(range(run.start)) if above(n).count(named[-1]) < named.count(named[-1]))
    first = next((n for n in range(last, -1, -1) if named[-1].text in run.text.keys[n]), last)
    return run.text.keys[first : last + 1]


def has_moved(trees: TreePair, change: CarriedChange) -> bool:
    """Whether its function went to another file, or past another function."""
    old, new = change.old, change.place
    if new.path != trees.new_path_of(old.path):
        return True
    pairs = trees.alignment(old.path, new.path).partners.items()
    return any(was and (was.start < old.start) != (now.start < new.start) for was, now in pairs)


def left_behind(
    results: Mapping[PlacedHunk, HunkResult], patches: Iterable[Patch]
) -> Iterator[tuple[PlacedHunk, str]]:
    """Hunks that moved, and may use what another patch adds to their old file without requiring it."""
    moved = [item for item, it in results.items() if it.has_moved and isinstance(item.hunk, Edit)]
    edits = [(patch.name, it) for patch in patches for it in patch.hunks if moved and isinstance(it, Edit)]
    for item in moved:
        assert isinstance(item.hunk, Edit)
        path = item.hunk.file
        used = variables_in(without_comments(path, item.hunk.replace)) - variables_in(item.hunk.anchor)
        for name, other in (it for it in edits if it[0] != item.patch and it[1].file == path):
            declared = globals_in(path, other.replace) - globals_in(path, other.anchor)
            adds_header = other.replace.count(b"#include") > other.anchor.count(b"#include")
            if used & declared or (used and adds_header and results[item].new_path != path):
                yield item, f"it has moved, and may need what {name} adds to {path}"


def _crossing_line(old: LineRange, new: LineRange) -> int | None:
    """A statement in the change's block, or in one around it, that is now on its other side."""
    was, now = _unique_lines(old), _unique_lines(new)
    blocks = set(new.outline.scope_above(new.start))
    crossing = (at for key, at in now.items() if key in was and (was[key] < old.start) != (at < new.start))
    return next((at for at in crossing if blocks.issuperset(new.outline.scope(at))), None)


def _unique_lines(run: LineRange) -> dict[bytes, int]:
    """The code that its function has once, apart from the run."""
    if not run.definition:
        return {}
    lines = range(run.definition.start + 1, run.definition.end)
    keys = run.text.keys
    times = Counter(keys[lines.start : lines.stop])
    code = (n for n in lines if times[keys[n]] == 1 and is_significant(keys[n]) and keys[n][:2] != b"//")
    return {keys[n]: n for n in code if not run.start <= n < run.end}


def _is_included_under_a_condition(trees: TreePair, old: LineRange, path: str) -> bool:
    home = trees.new_path_of(old.path)
    text, name = trees.new_text(home), basename(path).encode() + b'"'
    includes = (n for n, key in enumerate(text.keys) if key.startswith(b"#include") and key.endswith(name))
    return any(
        not set(text.outline(home).scope(n)) <= set(old.outline.scope_above(old.start)) for n in includes
    )
