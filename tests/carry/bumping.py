"""Carrying in memory, with files given as text."""

from patchkit.core.carry.patches import carry
from patchkit.core.files import File
from patchkit.core.model import Edit, Patch
from patchkit.core.planning.plan import Plan


def snapshot(files):
    return {path: file if isinstance(file, File) else File(file.encode()) for path, file in files.items()}


class Bump:
    def __init__(self, old, new, *patches, marker="", accept=()):
        self.new = snapshot(new)
        self.results = carry(Plan(snapshot(old), patches).check(), self.new, marker.encode(), accept)
        hunks = [hunk for result in self.results.values() for hunk in result.hunks]
        self.outcomes = [hunk.outcome.value for hunk in hunks]
        self.notes = [hunk.note for hunk in hunks if hunk.note]

    @property
    def stops(self):
        return any(result.is_stuck for result in self.results.values())

    @property
    def tree(self):
        assert not self.stops, self.notes
        return Plan(self.new, [result.carried for result in self.results.values()]).check().view()

    def text(self, path="a.c"):
        return self.tree[path].data.decode()


def patch(name, *edits, requires=(), path="a.c"):
    hunks = [Edit(path, *map(str.encode, it)) if isinstance(it, tuple) else it for it in edits]
    return Patch(name, hunks=tuple(hunks), requires=tuple(requires))


def proposal(old, new, anchor, replacement):
    """Why the hunk stops a bump, and the text that accepting it gives."""
    bump = bump_edit(old, new, anchor, replacement)
    assert bump.outcomes == ["review"]
    return bump.notes[0], bump_edit(old, new, anchor, replacement, accept=["fix"]).text()


def bump_edit(old, new, anchor, replacement, **options):
    return Bump({"a.c": old}, {"a.c": new}, patch("fix", (anchor, replacement)), **options)
