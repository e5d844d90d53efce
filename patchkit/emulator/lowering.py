"""From a kernel's PTX to instructions whose operands are registers and constants of the right size."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import pairwise

from patchkit.emulator.code import Constant, Guard, Instruction, Label, Operand, Register
from patchkit.emulator.errors import UnknownInstruction, Unsupported
from patchkit.emulator.forms import Parameter, find_form
from patchkit.emulator.layout import Layout, initial_bytes
from patchkit.emulator.ptx import CARRY, Function, Module, Statement, Symbol, literal, outcomes_of
from patchkit.emulator.report import Location

_HINTS = {"maxntid", "reqntid", "minnctapersm", "maxnreg", "noreturn", "pragma"}
_SUM = re.compile(r"\[?\s*([^-+\]\s]+)\s*(?:\+\s*(-?\w+)|(-\w+))?\s*\]?")


@dataclass
class _Call:
    """One inlined copy of a function."""

    functions: tuple[str, ...]  # it and its callers
    location: Location = ()
    arguments: dict[Symbol, Symbol] = field(default_factory=dict)  # its parameters are the caller's variables
    end: Label | None = None
    registers: dict[Symbol, Register] = field(default_factory=dict)
    labels: dict[Symbol, Label] = field(default_factory=dict)


def lower(module: Module, kernel: str) -> tuple[list[Instruction], Layout]:
    function, layout = module.function(kernel), Layout()
    for directive in sorted(function.directives.keys() - _HINTS):
        raise Unsupported(f"the directive .{directive}")
    for parameter in function.parameters:
        layout.parameters.place(parameter)
    code = _Lowering(module, layout, kernel).run()
    layout.pack_shared(function)  # only now is it known which variables there are
    if any(item.form.row.syntax.startswith(("cp.async.bulk.tensor", "wmma")) for item in code):
        layout.boundary = 128
    if any(map(layout.past_boundary, layout.used_shared)):
        code = _Lowering(module, layout, kernel).run()
    return code, layout


class _Lowering:
    def __init__(self, module: Module, layout: Layout, kernel: str) -> None:
        self.module, self.layout = module, layout
        self.code: list[Instruction] = []
        self._call = _Call((kernel,))
        self._statement: Statement
        self._location: Location = ()
        self._guard: Guard | None = None

    def run(self) -> list[Instruction]:
        self.inline(self.module.function(self._call.functions[0]), self._call)
        self.emit("exit")
        return self.code

    def emit(self, opcode: str, *values: Register | Constant, target: Label | None = None) -> Instruction:
        operands = [*map(Operand, values)]
        self.code.append(
            Instruction(find_form(opcode, len(values)), operands, self._location, self._guard, target)
        )
        return self.code[-1]

    def inline(self, function: Function, call: _Call) -> None:
        arrays = self._local_arrays(function)
        for item in function.body or ():
            self._call = call
            if isinstance(item, Symbol):
                call.labels.setdefault(item, Label()).position = len(self.code)
                continue
            self._statement, self._location = item, item.location + call.location
            self._guard = (
                Guard(self._register(item.guard.lstrip("! ")), item.guard[0] == "!") if item.guard else None
            )
            start = len(self.code)
            try:
                last = [arrays[item.operands[2]]] if arrays and _names_array(item) else item.operands[-1:]
                self._lower(item.opcode, [*item.operands[:-1], *last])
            except Unsupported as lacking:  # it matters only if a thread gets there
                self.emit("lacking").lacks = str(lacking)
            if not any(emitted.is_counted for emitted in self.code[start:]):
                self.code[start].is_counted = True
        self._guard = None

    def _local_arrays(self, function: Function) -> dict[str, str]:
        """nvcc puts them all in one frame. For the offset of each, this gives the one to use."""
        statements = [item for item in function.body or () if isinstance(item, Statement)]
        frames = (it.scope.find(it.operands[-1]) for it in statements if it.operands[:1] == ["%SPL"])
        if not (frame := next(frames, None)) or not frame.name.startswith("__local_depot"):
            return {}
        starts = sorted({int(item.operands[2]) for item in statements if _names_array(item)})
        spans = pairwise([*starts, frame.size])
        return {str(start): str(start + self.layout.local_range(frame, start, end)) for start, end in spans}

    def _lower(self, opcode: str, operands: list[str]) -> None:
        name = opcode.partition(".")[0]
        if name == "bra":
            label = self._symbol(operands[0]) or Symbol("", "")
            self.emit(opcode, target=self._call.labels.setdefault(label, Label()))
        elif name == "ret":
            self.emit("bra" if self._call.end else "exit", target=self._call.end)
        elif name == "call":
            self._lower_call(operands)
        else:
            flat = [word for text in operands for word in _items(text)]
            flat[1:1] = [CARRY] * (".cc" in opcode)
            flat += [CARRY] * (name in ("addc", "subc", "madc"))
            try:
                self._lower_plain(self._as_in_table(opcode, operands), flat)
            except UnknownInstruction:
                raise UnknownInstruction(opcode) from None  # as the PTX spells it
            except Unsupported as lacking:
                raise Unsupported(f"{lacking} of {opcode}") from None

    def _as_in_table(self, opcode: str, operands: list[str]) -> str:
        if opcode.startswith("mov.b") and "," in "".join(operands):
            return f"{opcode}.unpack" if operands[0][0] == "{" else f"{opcode}.pack"
        if opcode.startswith("bar.") and ".warp" not in opcode:
            return f"barrier{opcode[3:]}.aligned"
        if opcode.startswith(("ld.", "st.")) and ".param" in opcode:
            address = _SUM.fullmatch(next(text for text in operands if text[0] == "["))
            symbol = self._symbol(address[1]) if address else None
            if self._call.end or (
                symbol and symbol.space == "param" and symbol not in self.layout.parameters.starts
            ):
                return opcode.replace(".param", ".local")
        return opcode

    def _lower_plain(self, opcode: str, texts: list[str]) -> None:
        form = find_form(opcode, len(texts))
        for index, parameter in enumerate(form.parameters):
            if parameter.is_optional and len(texts) < len(form.parameters):
                texts.insert(index, "_")
        operands, widenings = [], []
        for parameter, text in zip(form.parameters, texts, strict=True):
            if not parameter.is_result:
                operands.append(self._source(text, parameter, is_generic=form.words.get("space") == ""))
                continue
            result = Register(parameter.size) if text == "_" else self._register(text)
            if result.size != parameter.size:  # ld and cvt may write a register that is wider than their type
                kind = "s" if parameter.type[0] == "s" else "u"
                widenings.append((f"cvt.{kind}64.{kind}32", result, result := Register(parameter.size)))
            operands.append(Operand(result))
        self.code.append(Instruction(form, operands, self._location, self._guard, is_counted=True))
        self.code[-1].outcomes = outcomes_of(f"{opcode} {', '.join(self._statement.operands)}")
        for widening, wide, narrow in widenings:
            self.emit(widening, wide, narrow)

    def _source(self, text: str, parameter: Parameter, is_generic: bool = False) -> Operand:
        if text[0] == "!":
            return Operand(self._computed("not.pred", 4, self._register(text.lstrip("! "))))
        if not parameter.is_address and re.match(r"[-+.\d]|WARP_SZ", text):
            return Operand(Constant(parameter.size, literal(text.replace("WARP_SZ", "32"), parameter.size)))
        if not (parts := _SUM.fullmatch(text)):
            raise Unsupported(f"the operand {text}")
        name, offset = parts[1], literal(parts[2] or parts[3] or "0", 8)
        symbol = self._symbol(name)
        if symbol and symbol.space != "reg":
            address = self._address(symbol, offset, parameter.size)
            if is_generic and parameter.is_address and symbol.space in ("shared", "local"):
                return Operand(self._computed(f"cvta.{symbol.space}.u64", 8, address))
            return Operand(address)
        if not symbol and name[0] != "%":
            return Operand(Constant(parameter.size, literal(name, parameter.size)), offset)
        # Some operands may be a number or a predicate, with another meaning.
        is_other_kind = symbol is not None and symbol.is_predicate != (parameter.type == "pred")
        if is_other_kind or (offset and parameter.type[0] not in "bsu"):
            raise Unsupported(f"the operand {text}")
        register = self._register(name) if symbol else self._special(name)
        if register.size != parameter.size:
            register = self._computed(
                f"cvt.u{8 * parameter.size}.u{8 * register.size}", parameter.size, register
            )
        if offset and not parameter.is_address:
            size = register.size
            addend = Constant(size, offset % (1 << 8 * size))
            return Operand(self._computed(f"add.u{8 * size}", size, register, addend))
        return Operand(register, offset)

    def _special(self, name: str) -> Register:
        try:
            return self._computed(name, find_form(name, 1).parameters[0].size)
        except Unsupported:
            raise Unsupported(f"the register {name}") from None

    def _computed(self, opcode: str, size: int, *sources: Register | Constant) -> Register:
        self.emit(opcode, result := Register(size), *sources)
        return result

    def _address(self, symbol: Symbol, offset: int, size: int) -> Constant:
        if symbol.space in ("global", "const") and size == 8:
            initial_bytes(symbol)  # raises if it cannot be had
            return Constant(size, offset, symbol)
        if symbol.space == "shared":
            start = self.layout.shared_address(symbol)
        elif symbol.space in ("param", "local"):
            starts = self.layout.parameters.starts
            start = starts[symbol] if symbol in starts else self.layout.local.place(symbol)
        else:
            raise Unsupported(f"the operand {symbol.name}")
        return Constant(size, (start + offset) % (1 << 8 * size))

    def _lower_call(self, operands: list[str]) -> None:
        results = _items(operands[0]) if operands[0][0] == "(" else []
        name, *rest = operands[1:] if operands[0][0] == "(" else operands
        function = self.module.function(name)
        texts = [*results, *(_items(rest[0]) if rest else ())]
        declared = function.results + function.parameters
        if name in self._call.functions or len(texts) != len(declared):
            raise Unsupported(f"a way to call {name}, which is recursive or has other parameters")
        arguments = {
            own: symbol
            for own, text in zip(declared, texts, strict=True)
            if own.space == "param" and (symbol := self._symbol(text))
        }
        registers = {own: Register(max(4, own.element)) for own in declared if own.space == "reg"}
        if len(arguments) + len(registers) < len(declared) or (registers and function.body is None):
            raise Unsupported(f"a way to pass {name} its arguments")
        if function.body is None:
            passed = [*arguments.values()]
            self._call_built_in(name, passed[: len(results)], passed[len(results) :])
            return
        end, after = Label(), Label()
        if self._guard:
            self.emit("bra", target=after).guard = Guard(self._guard.predicate, not self._guard.is_inverted)
        copies = []
        for own, text in zip(declared, texts, strict=True):
            if register := registers.get(own):
                kind = "pred" if own.is_predicate else f"b{8 * register.size}"
                outer = self._source(text, Parameter("", kind, is_result=False)).value
                if own in function.results:
                    copies.append((f"mov.{kind}", outer, register))
                else:
                    self.emit(f"mov.{kind}", register, outer)
        self.inline(function, _Call((name, *self._call.functions), self._location, arguments, end, registers))
        end.position = len(self.code)
        for copy in copies:
            self.emit(*copy)
        after.position = len(self.code)

    def _call_built_in(self, name: str, results: list[Symbol], arguments: list[Symbol]) -> None:
        try:
            find_form(f"call.{name}", len(results + arguments))
        except Unsupported:
            raise Unsupported(f"the device function {name}") from None
        inputs = [
            self._computed(f"ld.local.b{8 * it.size}", it.size, self._address(it, 0, 8)) for it in arguments
        ]
        outputs = [Register(symbol.size) for symbol in results]
        self.emit(f"call.{name}", *outputs, *inputs)
        for symbol, register in zip(results, outputs, strict=True):
            self.emit(f"st.local.b{8 * symbol.size}", self._address(symbol, 0, 8), register)

    def _symbol(self, name: str) -> Symbol | None:
        symbol = self._statement.scope.find(name) or self.module.variable(name)
        return symbol and self._call.arguments.get(symbol, symbol)

    def _register(self, name: str) -> Register:
        symbol = self._symbol(name)
        if not symbol or symbol.space != "reg":
            raise Unsupported(f"the operand {name}")
        return self._call.registers.setdefault(symbol, Register(max(4, symbol.element)))


def _names_array(item: Statement) -> bool:
    """nvcc gets the start of each in this way, and an element from there."""
    return item.opcode == "add.u64" and item.operands[1] in ("%SP", "%SPL") and item.operands[2].isdigit()


def _items(operand: str) -> list[str]:
    """Of a vector, a list of arguments, or a tensor map with coordinates. Any other operand is one item."""
    return re.findall(r"[^\s,{}]+", operand[1:-1]) if operand[0] in "{(" or "," in operand else [operand]
