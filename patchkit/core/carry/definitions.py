"""What became of a definition that upstream moved to another file, renamed, or broke up into helpers."""

from __future__ import annotations

from functools import cached_property

from patchkit.core.carry.align import Alignment, clear_minimum
from patchkit.core.carry.source_text import Definition
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair

_RENAMED = 0.6  # the share of their words that a definition and its renamed self have in common, at least

Located = tuple[str, Definition]  # in the new tree


class DefinitionTracker:
    def __init__(self, trees: TreePair, path: str, definition: Definition) -> None:
        self.trees, self.path, self.definition = trees, path, definition
        self.home = trees.new_path_of(path)
        self.pair = trees.alignment(path, self.home)
        self.partner = self.pair.partners.get(definition)

    @cached_property
    def same_named(self) -> list[Located]:
        """Where it lives on under its name. Every shader has a `main`, so that leads to no other file."""
        if self.partner:
            return [(self.home, self.partner)]
        name = self.definition.name
        paths = {self.home, *(self.trees.files_mentioning(self.path, name) if name != b"main" else ())}
        return [
            (path, it)
            for path in sorted(paths)
            for it in self._pair(path).added_definitions
            if it.name == name
        ]

    def uses(self, path: str, helper: Definition) -> bool:
        """Whether it now calls this definition, directly or through others that are as new."""
        if helper.name.startswith(self.definition.name + b"::"):
            return True  # a member, now defined outside its class
        own = self._pair(path)
        reached = set().union(*(self.trees.new_text(at).words(it) for at, it in self.same_named))
        waiting = {it for it in own.added_definitions if it.short_name != self.definition.short_name}
        while called := {it for it in waiting if it.short_name in reached}:
            if helper in called:
                return True
            waiting -= called
            reached = reached.union(*map(own.new.words, called))
        return False

    def is_copy_of_another(self, path: str, new: Definition) -> bool:
        """Whether a new definition is more like one that lives on beside it than like ours."""
        own = self._pair(path)
        words = own.new.words(new)
        apart = len(words ^ self.pair.old.words(self.definition))
        others = (it for old, it in own.partners.items() if it != self.partner or path != self.home)
        return any(len(words ^ own.new.words(other)) < apart for other in others)

    def new_definition(self) -> tuple[str, Alignment] | None:
        """The one new definition that has taken over its text, with the two compared line by line."""
        if self.partner or not self.same_named:
            renamed = self.most_alike()
            is_used = renamed and (not self.partner or self.uses(self.home, renamed))
            found = [(self.home, renamed)] if renamed and is_used else []
        else:
            found = self.same_named
        if len(found) != 1:
            return None
        path, new_definition = found[0]
        return path, Alignment(
            self.pair.old, self.trees.new_text(path), only=(self.definition, new_definition)
        )

    def most_alike(self) -> Definition | None:
        """A new one, if the two are clearly each other's nearest among all that the file had and has."""
        old, new = self.pair.old, self.pair.new
        words = old.words(self.definition)
        candidates = [*self.pair.added_definitions, *filter(None, [self.partner])]
        nearest = clear_minimum([len(words ^ new.words(it)) for it in candidates])
        if nearest is None or (new_definition := candidates[nearest]) == self.partner:
            return None
        theirs = new.words(new_definition)
        origin = clear_minimum([len(theirs ^ old.words(it)) for it in old.definitions])
        is_mutual = origin is not None and old.definitions[origin] == self.definition
        was = old.keys[self.definition.start + 1 : self.definition.end]
        now = new.keys[new_definition.start + 1 : new_definition.end]
        is_alike = was == now or len(words & theirs) >= _RENAMED * len(words | theirs)
        return new_definition if is_mutual and is_alike else None

    def _pair(self, path: str) -> Alignment:
        return self.pair if path == self.home else self.trees.alignment(path, path)


def successor(trees: TreePair, run: LineRange) -> tuple[str, Alignment] | None:
    """The new definition that took over the text of the one around a run, if there is one."""
    return DefinitionTracker(trees, run.path, run.definition).new_definition() if run.definition else None
