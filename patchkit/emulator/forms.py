"""From an instruction's row in the table to a C++ function. A form is a row with its modifiers filled in."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import cache, cached_property
from string import Template

from patchkit.emulator.errors import UnknownInstruction
from patchkit.emulator.instructions import CHOICES, TABLE
from patchkit.emulator.rows import Row

_FLOATS = "f16", "bf16", "f32", "f64"
_IN_CPP = {
    "x": "0",
    "y": "1",
    "z": "2",
    "v2": "2",
    "v4": "4",
    "x1": "1",
    "x2": "2",
    "x4": "4",
    "f16x2": "f16",
    "bf16x2": "bf16",
    "const": "Space::global",
    "shared::cluster": "Space::shared",  # a cluster is one block
    **{space: f"Space::{space}" for space in ("global", "shared", "local", "param")},
}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    is_result: bool
    is_address: bool = False
    is_optional: bool = False

    @property
    def size(self) -> int:
        """Of a lane in the register that holds it."""
        return 8 if self.type.endswith("64") else 4


@dataclass(frozen=True)
class Form:
    row: Row
    modifiers: tuple[str, ...]
    words: dict[str, str]  # what each name in the row's syntax stands for

    @cached_property
    def parameters(self) -> list[Parameter]:
        parameters = []
        for side, text in enumerate(Template(self.row.operands).substitute(self._in_cpp).split("<-")):
            for count, bracket, name, optional, kind in re.findall(
                r"(?:(\d)\*)?(\[?)(\w+)\]?(\??):?(\w*)", text
            ):
                address = "u32" if self.words.get("space", "").startswith("shared") else "u64"
                found = address if bracket and not kind else self._types.get(kind or "T", kind)
                parameters += [Parameter(name, found, side == 0, bool(bracket), bool(optional))] * int(
                    count or 1
                )
        return parameters

    @cached_property
    def body(self) -> str:
        code = Template(self.row.code).substitute(self._in_cpp)
        return self._for_each_lane(code) if self.row.is_formula else f"{code};"

    @cached_property
    def symbol(self) -> str:
        """Forms that do the same share it."""
        return f"form_{hashlib.sha256(self.body.encode()).hexdigest()[:20]}"

    @property
    def source(self) -> str:
        parameters = "Warp & warp, const Instruction & in, Mask lanes"
        return f'extern "C" void {self.symbol}({parameters}) {{\n{self.body}\n}}\n'

    @property
    def access_size(self) -> int:
        """How many bytes a lane reads or writes at its address."""
        return _bits(self.words["T"]) // 8 * int(self._in_cpp["vec"]) if "T" in self.words else 16

    @property
    def rounding(self) -> str:
        return (self.words.get("rnd") or self.words.get("irnd") or "rn")[:2]

    @property
    def is_strong(self) -> bool:
        return bool(self.words.get("strong")) or self.row.syntax.startswith(("atom", "red{"))

    @property
    def is_fence(self) -> bool:
        return self.row.code.startswith("warp.fence(") or (self.is_strong and "releasing" in self._manner)

    @cached_property
    def _types(self) -> dict[str, str]:
        main = self.words.get("T") or self.row.choices.get("T", "b32")
        bits = "pred" if main == "pred" else f"b{_bits(main)}"
        loaded = main if main[0] == "s" else bits
        return {**self.words, "T": main, "B": bits, "W": f"{main[0]}{2 * _bits(main)}", "Loaded": loaded}

    @cached_property
    def _in_cpp(self) -> dict[str, str]:
        words = {name: _IN_CPP.get(word, word) for name, word in self._types.items() if word}
        return {"space": "Space::generic", "vec": "1", "manner": self._manner, **words}

    @property
    def _manner(self) -> str:
        """As native/warp.h names it."""
        is_store = self.is_strong and self.row.syntax.startswith("st{")
        is_update = self.row.syntax.startswith(("atom", "red{"))
        flags = {
            "strong": self.is_strong,
            "is_volatile": "volatile" in self.modifiers,
            "read_only": "nc" in self.modifiers,
            "block_scope": "cta" in self.modifiers,
            "system_scope": "sys" in self.modifiers or "volatile" in self.modifiers,
            "locking": "cas" in self.modifiers and self.words["order"] in ("", "relaxed"),
            "overwriting": "exch" in self.modifiers or (is_store and "volatile" not in self.modifiers),
            "accumulating": is_update and not {"exch", "cas"} & {*self.modifiers},
            "releasing": "release" in self.modifiers or "acq_rel" in self.modifiers,
        }
        return " | ".join(name for name, is_set in flags.items() if is_set) or "plain"

    def _for_each_lane(self, code: str) -> str:
        before, reads, writes, after = [], [], [], []
        halves = 2 if any(item.type.endswith("x2") for item in self.parameters) else 1
        for index, item in enumerate(self.parameters):
            name, word, kind = item.name, f"u{8 * item.size}", f"Format<{item.type.removesuffix('x2')}>"
            if item.is_result:
                before.append(f"{word} all_{name}[32];")
                reads.append(f"{kind}::Value {name};")
                bits = self._flushed(item, f"{kind}::pack({self._limited(item)})")
                writes.append(
                    f"all_{name}[lane] = (half ? all_{name}[lane] : 0) | {word}({bits}) << 16 * half;"
                )
                after.append(f"warp.write(in, {index}, lanes, all_{name});")
            else:
                before.append(f"const {word} * all_{name} = warp.values<{word}>(in, {index});")
                bits = self._flushed(item, f"all_{name}[lane] >> 16 * half")
                reads.append(f"const auto {name} = {kind}::unpack({bits});")
        loops = f"for (int half = 0; half < {halves}; ++half) EACH_LANE(lane)"
        loop = "\n".join([f"{loops} {{", *reads, f"{code};", *writes, "}"])
        mode = self.rounding
        return "\n".join(
            [*before, loop if mode == "rn" else f"rounding(Rounding::{mode}, [&] {{ {loop} }});", *after]
        )

    def _flushed(self, item: Parameter, bits: str) -> str:
        kinds = ("f32",) if self.row.syntax.startswith("cvt") else _FLOATS
        kind = item.type.removesuffix("x2")
        return f"Format<{kind}>::flush({bits})" if "ftz" in self.modifiers and kind in kinds else bits

    def _limited(self, item: Parameter) -> str:
        if item.type.removesuffix("x2") in _FLOATS:
            for modifier, function in (("sat", "saturate_float"), ("relu", "relu")):
                if modifier in self.modifiers:
                    return f"{function}({item.name})"
        return item.name


@cache
def find_form(opcode: str, operands: int) -> Form:
    name, *modifiers = opcode.replace("shared::cta", "shared").split(".")
    for row in _rows_by_name().get(name, ()):
        if (words := _match(row, modifiers)) is not None:
            form = Form(row, tuple(modifiers), words)
            needed = sum(not item.is_optional for item in form.parameters)
            if operands in (needed, len(form.parameters)):
                return form
    raise UnknownInstruction(opcode)


def slots_of(row: Row) -> list[tuple[str, list[str], bool]]:
    """For each modifier in the row's syntax: its name, the words that fit, and whether it may be left out."""
    choices = {**CHOICES, **row.choices}
    return [
        (name, choices.get(name, name).split(), bool(brace))
        for brace, name in re.findall(r"(\{?)\.(\w+)", row.syntax)
    ]


def _match(row: Row, modifiers: list[str]) -> dict[str, str] | None:
    """ptxas takes modifiers in any order, as long as the types keep theirs."""
    rest, words = list(modifiers), {}
    for name, fitting, is_optional in slots_of(row):
        word = next((word for word in rest if word in fitting), "")
        if word:
            rest.remove(word)
        elif not is_optional:
            return None
        words[name] = str(bool(word)).lower() if fitting == [name] else word
    types = [word for name, word in words.items() if name.isupper()]
    return None if rest or types != [word for word in modifiers if word in types] else words


@cache
def _rows_by_name() -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in TABLE:
        rows.setdefault(re.split(r"[.{]", row.syntax)[0], []).append(row)
    return rows


def _bits(kind: str) -> int:
    return 32 if kind == "pred" or kind.endswith("x2") else int(kind.lstrip("busft"))
