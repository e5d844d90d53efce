"""A graph is a list of calls to ggml."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from typing import Any

from patchkit.graphs.choices import Choice

Shape = tuple[int, ...]


def trimmed(ne: Sequence[int]) -> Shape:
    """Without the trailing ones, but for a first dimension."""
    return trimmed(ne[:-1]) if len(ne) > 1 and ne[-1] == 1 else tuple(ne) or (1,)


@dataclass(frozen=True, repr=False)
class Variable:
    name: str
    ne: Shape = ()  # known for operands only
    type: str = ""

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Constant:
    name: str  # less `GGML_`. Flags are joined as in its source

    def __repr__(self) -> str:
        return f"g.{self.name}"


@dataclass(frozen=True)
class Call:
    result: str  # the variable that it assigns, if any
    function: str
    arguments: tuple[Any, ...]
    named: Mapping[str, Any] = field(default_factory=dict)
    is_node: bool = False  # it computes, where the others make inputs and views, or set an option

    @property
    def operands(self) -> list[str]:
        return [item.name for item in self.arguments if isinstance(item, Variable)]

    def __str__(self) -> str:
        words = [*map(repr, self.arguments), *(f"{key}={value!r}" for key, value in self.named.items())]
        call = f"g.{self.function}({', '.join(words)})".replace("'", '"')
        return f"{self.result} = {call}" if self.result else call


_FREE = Call("", "free", ())


@dataclass(frozen=True)
class Graph:
    calls: tuple[Call, ...]  # the last one is `expect`, of the outputs
    choices: Mapping[str, Choice]  # those that its generator made

    @cached_property
    def source(self) -> str:
        """The body of a case."""
        return "\n".join(map(str, self.calls))

    @property
    def values(self) -> dict[str, Any]:
        return {name: choice.value for name, choice in self.choices.items()}

    @property
    def unusual(self) -> dict[str, Any]:
        """The choices that are not the simplest, sizes aside."""
        return {name: it.value for name, it in self.choices.items() if not (it.is_size or it.is_simplest)}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: it.value for name, it in self.choices.items() if it.is_size and not it.is_simplest}

    @property
    def nodes(self) -> list[Call]:
        return [call for call in self.calls if call.is_node]

    @property
    def operands(self) -> list[Variable]:
        found = (it for call in self.calls for it in call.arguments if isinstance(it, Variable) and it.ne)
        return [*{it.name: it for it in found}.values()]

    @property
    def max_error(self) -> float | None:
        return self.calls[-1].named.get("max_error")

    def within(self, error: float) -> Graph:
        """It must be this accurate, whatever its ops' precision allows."""
        return self.with_option(max_error=float(f"{error:.2g}"))

    def with_option(self, **named: Any) -> Graph:
        """Of its `expect`."""
        *calls, last = self.calls
        return replace(self, calls=(*calls, replace(last, named={**last.named, **named})))

    def seeded(self, seed: int) -> Graph:
        """With other values in its inputs."""
        return replace(self, calls=(Call("", "seed", (seed,)), *self.calls))

    def after(self, earlier: Sequence[Graph]) -> Graph:
        """These run first, in the same process."""
        calls = [call for graph in earlier for call in (*graph.calls, _FREE)]
        return replace(self, calls=(*calls, *self.calls))

    @property
    def earlier(self) -> int:
        return self.calls.count(_FREE)

    def replay(self, g: Any) -> None:
        """Make its calls on a case's `g`."""
        variables: dict[str, Any] = {}

        def value(item: Any) -> Any:
            if isinstance(item, Variable):
                return variables[item.name]
            if isinstance(item, Constant):
                return reduce(or_, (getattr(g, name) for name in item.name.split(" | g.")))
            return item

        for call in self.calls:
            variables[call.result] = getattr(g, call.function)(*map(value, call.arguments), **call.named)

    def without(self, node: Call) -> Graph:
        """What used the node gets its first operand instead. What only the node used goes too."""
        kept: list[Call] = []
        needed: set[str] = set()
        for call in reversed(self.calls):
            target = call.result or call.operands[0]  # a call with no result sets an option of its operand
            if call is node or (not call.result and target == node.result and kept):
                continue
            call = replace(call, arguments=tuple(_bypassing(node, item) for item in call.arguments))
            if not kept or target in needed:
                kept.append(call)
                needed.update(call.operands)
        return replace(self, calls=tuple(reversed(kept)))


def _bypassing(node: Call, item: Any) -> Any:
    return Variable(node.operands[0]) if isinstance(item, Variable) and item.name == node.result else item
