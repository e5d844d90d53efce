"""Adding edits of the patched tree to a patch, as `git commit --amend` does to a commit."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from patchkit.core.editing.reassign import Dependency, reassign
from patchkit.core.errors import BadInput, Finding
from patchkit.core.files import Changes, File, Mode, link_error, path_error, split_lines
from patchkit.core.graph import dependents
from patchkit.core.linediff import Splice, diff_lines, equivalent_splices, join_close_splices
from patchkit.core.model import Chmod, Content, Delete, Edit, Hunk, Patch, Rename, Symlink
from patchkit.core.planning.anchors import distinctiveness
from patchkit.core.planning.conflicts import find_conflicts
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View, by_file
from patchkit.core.planning.weave import Change, InsertionOrder
from patchkit.core.renames import find_renames

# A draft was made with every line of the view in sight, so it goes before other insertions at its point.
_FIRST = InsertionOrder(-sys.maxsize, "")


def amend(
    plan: Plan,
    patch: Patch,
    edits: Changes,
    seen: Iterable[str] | None = None,
    renames: Mapping[str, str] | None = None,
) -> Plan:
    """A plan in which `patch`, new or not, also makes these edits to the view of the patches `seen`.

    Hunks that the edits touch are amended, `requires` grows as little as it can, and patches that require
    this one get new anchors where they need them. `renames` maps new paths to old; by default they are found.
    """
    if plan.patches.get(patch.name) is not patch:
        plan = plan.with_patches(patch)
    seen = plan.closure([patch.name, *(plan.patches if seen is None else seen)])
    placed = _without_undone(plan.placed(), patch.name, edits)
    view = View(plan.base, (item for item in placed if item.patch in seen))
    drafts, undone = draft_edits(view, patch.name, edits, renames)
    _refuse_conflicts(drafts, plan.placed(dependents(plan.patches, [patch.name]) - seen), patch.name)
    return reassign(plan, [*placed, *drafts], [patch.name], seen, undone)


def draft_edits(
    view: View, name: str, edits: Changes, renames: Mapping[str, str] | None
) -> tuple[list[PlacedHunk], list[Dependency]]:
    """The edits as changes of a patch, and what it needs because they undo another's."""
    drafts = [*_drafts(view, name, edits, find_renames(view, edits) if renames is None else renames)]
    return drafts, [(name, other) for draft in drafts for other in _restores_lines_of(draft, view)]


def hunk_path_error(path: str) -> str:
    """Why no hunk can name this path, or "" if one can."""
    return "is not UTF-8" if _has_raw_bytes(path) else path_error(path)


def hunk_error(path: str, file: File | None) -> str:
    """Why no hunk can put this file at this path, or "" if one can."""
    if file and _is_link(file):
        target = file.data.decode(errors="surrogateescape")
        if fault := "is not UTF-8" if _has_raw_bytes(target) else link_error(path, target):
            return f"is a symlink whose target {fault}"
    return hunk_path_error(path)


def _has_raw_bytes(name: str) -> bool:
    return any("\ud800" <= char <= "\udfff" for char in name)


def _is_link(file: File | None) -> bool:
    return file is not None and file.mode is Mode.SYMLINK


def _without_undone(placed: list[PlacedHunk], name: str, edits: Changes) -> list[PlacedHunk]:
    """To bring back a file that the patch deletes is to drop that hunk, unless another file took its path."""
    deletions = [it for it in placed if it.patch == name and isinstance(it.hunk, Delete)]
    undone = [it for it in deletions if edits.get(it.hunk.file)]
    arrivals = {(it.hunk.new_path, it.origin) for it in placed if undone and it.claims_path}
    dropped = {
        it for it in undone if all(origin == it.origin for path, origin in arrivals if path == it.hunk.file)
    }
    return [item for item in placed if item not in dropped]


def _refuse_conflicts(drafts: list[PlacedHunk], unseen: list[PlacedHunk], name: str) -> None:
    """Patches on top of this one can get new anchors, but edits made without them must not overlap them."""
    if unseen:
        history = by_file([*unseen, *drafts])
        conflicts = find_conflicts(history, lambda a, b: (a == name) == (b == name), history)
        if problems := [conflict.problem() for conflict in conflicts]:
            hint = f"delete that hunk from the patch that requires {name}, then make its change again"
            raise Finding(replace(problem, hint=hint) for problem in problems)


def _drafts(view: View, name: str, edits: Changes, renames: Mapping[str, str]) -> Iterator[PlacedHunk]:
    def draft(hunk: Hunk, origin: FileOrigin) -> PlacedHunk:
        return PlacedHunk(name, hunk, origin, is_draft=True)

    # A link is only ever made or deleted.
    renames = {
        new: old for new, old in renames.items() if not (_is_link(edits.get(new)) or _is_link(view.get(old)))
    }
    renamed = set(renames.values())
    for path, file in sorted(edits.items()):
        origin = None if path in renamed and path not in renames else view.origin_at(renames.get(path, path))
        old = view.file(origin) if origin else None
        if file == old and path not in renames:
            continue
        if fault := hunk_error(path, file):
            hint = "undo it or leave it out; `capture` takes only the PATHs that it is given"
            raise BadInput(f"no hunk can hold the change to {path!r}, which {fault}", hint=hint)
        if file is None:
            yield from [draft(Delete(path), origin)] if origin else []
        elif origin is None or old is None or _is_link(old) or _is_link(file):
            yield from [draft(Delete(path), origin)] if origin else []
            content = (Symlink if _is_link(file) else Content)(
                path, file.data, executable=file.mode is Mode.EXECUTABLE
            )
            yield replace(draft(content, FileOrigin(path, f"new in {name}")), creates=True)
        else:
            if path in renames:
                yield draft(Rename(renames[path], path), origin)
            if file.mode != old.mode:
                yield draft(Chmod(path, file.mode is Mode.EXECUTABLE), origin)
            if file.data != old.data and (file.is_binary or old.is_binary or not old.data):
                yield draft(Content(path, file.data), origin)
            elif file.data != old.data:
                whole = view.last_content(origin)
                edit = replace(draft(Edit(path, b"", b""), origin), text_of=whole.patch if whole else "")
                for splice in _splices(view, origin, name, file):
                    yield replace(edit, splice=splice, change=_change(view, origin, splice))


def _change(view: View, origin: FileOrigin, splice: Splice) -> Change:
    """Lines added right after a replacement also follow all that it replaced, so they do not need it."""
    woven = view.woven(origin)
    change = woven.change(splice, _FIRST)
    above, below = woven.key(splice.start - 1), woven.key(splice.end)
    if change.removed or len(above) == 1:
        return change
    spans = (item.change.removed for item in view.edits(origin) if item.change and item.change.removed)
    parent = max((span[-1] for span in spans if span[0] < above < span[-1] < below), default=above)
    return replace(change, added=tuple((*parent, key[-1]) for key in change.added))


def _splices(view: View, origin: FileOrigin, name: str, file: File) -> list[Splice]:
    """Where equal lines leave a choice, a change keeps off other patches' lines, then starts a block."""
    woven, writers = view.woven(origin), view.writers(origin)
    lines = woven.lines

    def writer(line: int) -> PlacedHunk | None:
        item = writers.get(woven.key(line))
        return item if item and item.patch != name else None

    def cost(splice: Splice) -> tuple[int, ...]:
        inside = writer(splice.start) is not None and writer(splice.start) is writer(splice.start - 1)
        touches_other_patch = inside or any(map(writer, range(splice.start, splice.end)))
        block = splice.lines or lines[splice.start : splice.end]
        indent = len(block[0]) - len(block[0].lstrip())
        return (
            touches_other_patch,
            not distinctiveness(block[0]) and bool(block[0].strip()),
            indent,
            -splice.start,
        )

    found = diff_lines(lines, split_lines(file.data))
    chosen: list[Splice] = []
    highs = [*(following.start - 1 for following in found[1:]), len(lines)]
    for splice, high in zip(found, highs, strict=True):
        low = chosen[-1].end + 1 if chosen else 0
        chosen.append(min(equivalent_splices(lines, splice, low, high), key=cost))
    return join_close_splices(lines, chosen, keep_apart=lambda line: writer(line) is not None)


def _restores_lines_of(draft: PlacedHunk, view: View) -> Iterator[str]:
    """Putting back what another patch took out makes sense only after that patch."""
    if not draft.splice or not (added := set(filter(distinctiveness, draft.splice.lines))):
        return
    woven = view.woven(draft.origin)
    above, below = woven.key(draft.splice.start - 1), woven.key(draft.splice.end)
    for item in view.edits(draft.origin):
        if item.patch != draft.patch and item.change:
            removed = zip(item.change.removed, item.change.removed_lines, strict=True)
            if any(above < key < below and line in added for key, line in removed):
                yield item.patch
