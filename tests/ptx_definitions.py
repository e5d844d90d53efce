"""The PTX ISA's definitions of its arithmetic, in exact numbers. They share nothing with the emulator.

A definition takes the instruction and its sources. It gives None where the ISA leaves the result open.
"""

import itertools
import math
import operator
import re
from dataclasses import dataclass
from fractions import Fraction

NAN, INF = math.nan, math.inf
FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}  # bits of exponent and fraction
ROUND = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


@dataclass
class Near:
    value: float
    relative: float
    absolute: float = 0


@dataclass
class Instruction:
    opcode: str
    results: list[str]  # types
    sources: list[str]
    operands: str  # as they are written, with {0} for the first
    definition: object

    def __contains__(self, modifier):
        return modifier in self.opcode.split(".")

    @property
    def mode(self):
        return next((mode for mode in ROUND if mode in self or f"{mode}i" in self), "rn")

    @property
    def width(self):
        return width(self.sources[0])


def width(kind):
    return 1 if kind == "pred" else 32 if kind.endswith("x2") else int(kind.lstrip("busf"))


def decode(bits, kind):
    bits %= 1 << width(kind)
    if kind not in FIELDS:
        return bits - (bits >> (width(kind) - 1) << width(kind)) if kind[0] == "s" else bits
    exponent_bits, fraction_bits = FIELDS[kind]
    exponent, fraction = divmod(bits % (1 << (width(kind) - 1)), 1 << fraction_bits)
    sign, bias = -1.0 if bits >> (width(kind) - 1) else 1.0, 2 ** (exponent_bits - 1) - 1
    if exponent == 2 * bias + 1:
        return NAN if fraction else sign * INF
    return sign * math.ldexp(
        fraction + (bool(exponent) << fraction_bits), max(exponent, 1) - bias - fraction_bits
    )


def smallest_normal(kind):
    return 2.0 ** (2 - 2 ** (FIELDS[kind][0] - 1))


def flushed(value, kind):
    return math.copysign(0, value) if abs(value) < smallest_normal(kind) else value


def rounded(value, kind, mode):
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    value, (exponent_bits, fraction_bits) = Fraction(value), FIELDS[kind]
    bias, sign = 2 ** (exponent_bits - 1) - 1, 1 if value > 0 else -1
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    result, largest = abs(ROUND[mode](value / step)) * step, 2 ** (bias + 1) - 2 ** (bias - fraction_bits)
    if result > largest:
        result = INF if mode in ("rn", "rp" if sign > 0 else "rm") else largest
    return math.copysign(result, sign)


def fused(op, a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    signs = {math.copysign(1, a) * math.copysign(1, b), math.copysign(1, c)}
    zero = -0.0 if signs == {-1} or (len(signs) == 2 and op.mode == "rm") else 0.0
    return Fraction(a) * Fraction(b) + Fraction(c) or zero


def product(op, a, b):
    return Fraction(a) * Fraction(b) if a and b and math.isfinite(a) and math.isfinite(b) else a * b


def quotient(op, a, b):
    if b == 0:
        return a * math.copysign(INF, b)
    return Fraction(a) / Fraction(b) if a and math.isfinite(a) and math.isfinite(b) else a / b


def root(op, a):
    if not 0 < a < INF:
        return NAN if a < 0 else a
    scaled = int(Fraction(a) * 4**700)
    whole = math.isqrt(scaled)
    return Fraction(2 * whole + (whole * whole != scaled), 2**701)  # an inexact root is no tie


def extreme(op, a, b):
    if math.isnan(a) or math.isnan(b):
        return NAN if "NaN" in op else b if math.isnan(a) else a
    return (min if "min" in op else max)(a, b, key=lambda x: (x, math.copysign(1, x)))


def compared(op, a, b):
    name = op.opcode.split(".")[1]
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(name, name)
    if a != a or b != b:
        return name == "nan" or name.endswith("u")
    return name == "num" if name in ("num", "nan") else getattr(operator, name.removesuffix("u"))(a, b)


def compared_with(op, a, b, c):
    combine = getattr(operator, {"and": "and_", "or": "or_"}.get(op.opcode.split(".")[2], "xor"))
    return combine(compared(op, a, b), c), combine(not compared(op, a, b), c)


def clamped(value, kind):
    low = -(2 ** (width(kind) - 1)) if kind[0] == "s" else 0
    return max(low, min(value, low + 2 ** width(kind) - 1))


def to_integer(op, a):
    kind = op.results[0]
    if math.isnan(a):
        return 1 << (width(kind) - 1) if "f64" in op or width(kind) == 64 else 0
    return clamped(a if math.isinf(a) else ROUND[op.mode](a), kind)


def bit_field(op, a, position, length):
    position, length, top = position & 255, length & 255, op.width - 1
    sign = a >> min(position + length - 1, top) & 1 if length and op.sources[0][0] == "s" else 0
    return sum(
        (a >> (position + i) & 1 if i < length and position + i <= top else sign) << i
        for i in range(op.width)
    )


def inserted(op, a, b, position, length):
    for i in range(length & 255):
        b = b & ~(1 << ((position & 255) + i)) | (a >> i & 1) << ((position & 255) + i)
    return b


def highest_bit(op, a):
    found = (~a if a < 0 else a).bit_length() - 1
    return op.width - 1 - found if "shiftamt" in op and found >= 0 else found


def byte_distances(op, a, b, c):
    return c + sum(abs(decode(a >> at, "u8") - decode(b >> at, "u8")) for at in range(0, 32, 8))


def dot(op, a, b, c):
    size, skipped = (8, 0) if "dp4a" in op else (16, 16 * ("hi" in op))
    left, right = f"{op.sources[0][0]}{size}", f"{op.sources[1][0]}8"
    return c + sum(
        decode(a >> size * i, left) * decode(b >> (skipped + 8 * i), right) for i in range(32 // size)
    )


def funnel(op, a, b, c):
    count = min(c, 32) if "clamp" in op else c & 31
    return b << count | a >> (32 - count) if "l" in op else b << (32 - count) | a >> count


def permuted(op, a, b, c):
    chosen = [((b << 32 | a) >> 8 * (c >> 4 * i & 7) & 255, c >> 4 * i & 8) for i in range(4)]
    return sum((255 * (byte >> 7) if extends else byte) << 8 * i for i, (byte, extends) in enumerate(chosen))


def truncated_quotient(op, a, b):
    return None if not b or (b == -1 and a == -(2 ** (op.width - 1))) else math.trunc(Fraction(a, b))


def approximate_quotient(op, a, b):
    if "approx" in op and 2.0**126 < abs(b) < INF:
        return Near(a * math.copysign(0, b), 0)
    return Near(rounded(quotient(op, a, b), "f64", "rn"), 2**-22)


def approximately(function, relative, absolute=0):
    def definition(op, a):
        value = function(a)
        precision = 2.0 ** (1 - FIELDS[op.sources[0].removesuffix("x2")][1])
        return (
            None if value is None else Near(rounded(value, "f64", "rn"), max(relative, precision), absolute)
        )

    return definition


def on_circle(function):
    return lambda a: NAN if not math.isfinite(a) else function(a) if abs(a) <= math.pi else None


def logarithm(a):
    return -INF if a == 0 else math.log2(a) if a > 0 else NAN


def to_tf32(op, a):
    return None if a & 0x7FFFFFFF > 0x7F800000 else (a >> 13) + (a >> 12 & 1) << 13


def from_e4m3(bits):
    exponent, fraction = divmod(bits % 128, 8)
    size = NAN if bits % 128 == 127 else math.ldexp(fraction + 8 * bool(exponent), max(exponent, 1) - 10)
    return -size if bits & 128 else size


def from_e5m2(bits):
    return decode(bits << 8, "f16")


def to_f8(op, a):
    sizes = map(from_e4m3, range(127)) if "e4m3x2" in op else map(from_e5m2, range(124))
    if math.isnan(a):
        return 127
    _, _, nearest = min((abs(size - min(abs(a), 1e5)), bits % 2, bits) for bits, size in enumerate(sizes))
    return nearest + 128 * (math.copysign(1, a) < 0)


SIGNED, BITS = "{s16,s32,s64}", "{b16,b32,b64}"
INTEGER, ANY_INTEGER = "{s16,s32,s64,u16,u32,u64}", "{s8,s16,s32,s64,u8,u16,u32,u64}"
MODE, WHOLE, FTZ = "{.rn,.rz,.rm,.rp}", "{.rni,.rzi,.rmi,.rpi}", "{,.ftz}"
ROUNDING = f"{{{MODE}{{.f32,.ftz.f32,.f64}}}}"
ARITHMETIC = f"{{{ROUNDING},{{,.sat,.ftz.sat}}.f32,{{,.ftz,.sat}}.f16,.f16x2,.bf16,.bf16x2}}"
ANY_FLOAT = f"{{{FTZ}{{.f32,.f16,.f16x2}},.f64,.bf16,.bf16x2}}"
ORDERED = "{eq,ne,lt,le,gt,ge}"
UNORDERED = f"{{{ORDERED}{{,u}},num,nan}}"

# Opcodes; types, where T is the opcode's last, D its first and W twice T; the definition; the operands.
DEFINITIONS = [
    (f"add.{INTEGER}", "T = T T", lambda op, a, b: a + b),
    (f"sub.{INTEGER}", "T = T T", lambda op, a, b: a - b),
    ("add.sat.s32", "T = T T", lambda op, a, b: clamped(a + b, "s32")),
    ("sub.sat.s32", "T = T T", lambda op, a, b: clamped(a - b, "s32")),
    (f"mul.lo.{INTEGER}", "T = T T", lambda op, a, b: a * b),
    (f"mul.hi.{INTEGER}", "T = T T", lambda op, a, b: a * b >> op.width),
    ("mul.wide.{s,u}{16,32}", "W = T T", lambda op, a, b: a * b),
    (f"mad.lo.{INTEGER}", "T = T T T", lambda op, a, b, c: a * b + c),
    (f"mad.hi.{INTEGER}", "T = T T T", lambda op, a, b, c: (a * b >> op.width) + c),
    ("mad.wide.{s,u}{16,32}", "W = T T W", lambda op, a, b, c: a * b + c),
    ("mul24.lo.s32", "T = T T", lambda op, a, b: decode(a, "s24") * decode(b, "s24")),
    ("mul24.lo.u32", "T = T T", lambda op, a, b: decode(a, "u24") * decode(b, "u24")),
    ("mul24.hi.s32", "T = T T", lambda op, a, b: decode(a, "s24") * decode(b, "s24") >> 16),
    ("mul24.hi.u32", "T = T T", lambda op, a, b: decode(a, "u24") * decode(b, "u24") >> 16),
    (f"sad.{INTEGER}", "T = T T T", lambda op, a, b, c: c + abs(a - b)),
    (f"div.{INTEGER}", "T = T T", truncated_quotient),
    (
        f"rem.{INTEGER}",
        "T = T T",
        lambda op, a, b: None if (q := truncated_quotient(op, a, b)) is None else a - q * b,
    ),
    (f"abs.{SIGNED}", "T = T", lambda op, a: abs(a)),
    (f"neg.{SIGNED}", "T = T", lambda op, a: -a),
    (f"{{min,max}}.{INTEGER}", "T = T T", lambda op, a, b: (min if "min" in op else max)(a, b)),
    ("popc.{b32,b64}", "u32 = T", lambda op, a: a.bit_count()),
    ("clz.{b32,b64}", "u32 = T", lambda op, a: op.width - a.bit_length()),
    ("bfind{,.shiftamt}.{s,u}{32,64}", "u32 = T", highest_bit),
    ("brev.{b32,b64}", "T = T", lambda op, a: int(f"{a:0{op.width}b}"[::-1], 2)),
    (
        "bfe.{s,u}{32,64}",
        "T = T u32 u32",
        lambda op, a, b, c: bit_field(op, a, b, c) if max(b, c) < 256 else None,
    ),
    (
        "bfi.{b32,b64}",
        "T = T T u32 u32",
        lambda op, a, b, c, d: inserted(op, a, b, c, d) if max(c, d) < 256 else None,
    ),
    ("bmsk.clamp.b32", "T = T T", lambda op, a, b: 2 ** min(b, 32) - 1 << min(a, 32)),
    ("bmsk.wrap.b32", "T = T T", lambda op, a, b: 2 ** (b % 32) - 1 << a % 32),
    ("vabsdiff4.u32.u32.u32.add", "T = T T T", byte_distances),
    ("{dp4a,dp2a.lo,dp2a.hi}.{s32,u32}.{s32,u32}", "D = D T D", dot),
    (f"and.{{pred,{BITS}}}", "T = T T", lambda op, a, b: a & b),
    (f"or.{{pred,{BITS}}}", "T = T T", lambda op, a, b: a | b),
    (f"xor.{{pred,{BITS}}}", "T = T T", lambda op, a, b: a ^ b),
    (f"not.{{pred,{BITS}}}", "T = T", lambda op, a: ~a),
    (f"cnot.{BITS}", "T = T", lambda op, a: a == 0),
    ("lop3.b32", "T = T T T", lambda op, a, b, c: (a & b | c) ^ a, "{0}, {1}, {2}, {3}, 0x1A"),
    (f"shl.{BITS}", "T = T u32", lambda op, a, b: a << min(b, op.width)),
    (f"shr.{{{BITS},{INTEGER}}}", "T = T u32", lambda op, a, b: a >> min(b, op.width)),
    ("shf.{l,r}.{clamp,wrap}.b32", "T = T T u32", funnel),
    ("prmt.b32", "T = T T T", permuted),
    (f"add{ARITHMETIC}", "T = T T", lambda op, a, b: fused(op, a, 1.0, b)),
    (f"sub{ARITHMETIC}", "T = T T", lambda op, a, b: fused(op, a, 1.0, -b)),
    (f"mul{ARITHMETIC}", "T = T T", product),
    (f"{{fma{ROUNDING},fma.rn.sat.f32,mad.rz.f32,mad.rn.f64}}", "T = T T T", fused),
    ("fma.rn{{,.ftz,.sat,.relu}.f16,.f16x2,{,.relu}.bf16,.bf16x2}", "T = T T T", fused),
    (f"div{ROUNDING}", "T = T T", quotient),
    (f"rcp{ROUNDING}", "T = T", lambda op, a: quotient(op, 1.0, a)),
    (f"sqrt{ROUNDING}", "T = T", root),
    (f"abs{ANY_FLOAT}", "T = T", lambda op, a: abs(a)),
    (f"neg{ANY_FLOAT}", "T = T", lambda op, a: -a),
    (f"{{min,max}}{{{ANY_FLOAT},.NaN.f32,.NaN.f16}}", "T = T T", extreme),
    ("copysign.{f32,f64}", "T = T T", lambda op, a, b: None if a != a else math.copysign(b, a)),
    ("div.{full,full.ftz,approx.ftz}.f32", "T = T T", approximate_quotient),
    (f"rcp.approx{FTZ}.f32", "T = T", approximately(lambda a: quotient(None, 1.0, a), 2**-23)),
    (f"sqrt.approx{FTZ}.f32", "T = T", approximately(lambda a: root(None, a), 2**-23)),
    (
        f"rsqrt.approx{{{FTZ}.f32,.f64}}",
        "T = T",
        approximately(lambda a: quotient(None, 1.0, float(root(None, a))), 2**-22),
    ),
    (
        f"ex2.approx{{{FTZ}.f32,.f16,.f16x2,.ftz.bf16}}",
        "T = T",
        approximately(lambda a: INF if a > 999 else 2**a, 2**-22),
    ),
    (f"lg2.approx{FTZ}.f32", "T = T", approximately(logarithm, 2**-22, 2**-22)),
    (f"sin.approx{FTZ}.f32", "T = T", approximately(on_circle(math.sin), 0, 2**-20.5)),
    (f"cos.approx{FTZ}.f32", "T = T", approximately(on_circle(math.cos), 0, 2**-20.5)),
    ("tanh.approx.{f32,f16,bf16x2}", "T = T", approximately(math.tanh, 2**-11)),
    (f"setp.{{{ORDERED}.{INTEGER},{{eq,ne}}.{BITS},{{lo,ls,hi,hs}}.u32}}", "pred = T T", compared),
    (f"setp.{UNORDERED}{{{FTZ}.f32,.f64,.f16,.bf16}}", "pred = T T", compared),
    ("setp.{lt.s32,lt.f32}", "pred pred = T T", lambda op, a, b: (a < b, not a < b), "{0}|{1}, {2}, {3}"),
    ("setp.{lt,geu}.{and,or,xor}.f32", "pred pred = T T pred", compared_with, "{0}|{1}, {2}, {3}, {4}"),
    ("setp.eq.and.s32", "pred = T T pred", lambda op, a, b, c: a == b and not c, "{0}, {1}, {2}, !{3}"),
    (
        "setp.{gt,neu}.f16x2",
        "pred pred = b32 b32",
        lambda op, a, b: tuple(compared(op, decode(a >> n, "f16"), decode(b >> n, "f16")) for n in (0, 16)),
        "{0}|{1}, {2}, {3}",
    ),
    ("set.{gt,equ}.u32.{f16x2,bf16x2}", "u16x2 = T T", lambda op, a, b: -compared(op, a, b)),
    ("set.gt.{u32,s32}.{s32,u64,f32,f16}", "D = T T", lambda op, a, b: -compared(op, a, b)),
    (
        "set.{le.f32.s32,leu.f32.f32,eq.f16.f16,ltu.f16x2.f16x2}",
        "D = T T",
        lambda op, a, b: float(compared(op, a, b)),
    ),
    (f"selp.{{{BITS},s32,f32,f64}}", "T = T T pred", lambda op, a, b, c: a if c else b),
    (f"mov.{{pred,{BITS},s32,f32,f64}}", "T = T", lambda op, a: a),
    ("mov.b32", "T = b16 b16", lambda op, a, b: a | b << 16, "{0}, {{{1}, {2}}}"),
    ("mov.b64", "T = b32 b32", lambda op, a, b: a | b << 32, "{0}, {{{1}, {2}}}"),
    (
        "mov.b64",
        "T = b16 b16 b16 b16",
        lambda op, a, b, c, d: a | b << 16 | c << 32 | d << 48,
        "{0}, {{{1}, {2}, {3}, {4}}}",
    ),
    ("mov.b32", "b16 b16 = T", lambda op, a: (a, a >> 16), "{{{0}, {1}}}, {2}"),
    ("mov.b64", "b32 = T", lambda op, a: a >> 32, "{{_, {0}}}, {1}"),
    (
        "mov.b64",
        "b16 b16 b16 b16 = T",
        lambda op, a: (a, a >> 16, a >> 32, a >> 48),
        "{{{0}, {1}, {2}, {3}}}, {4}",
    ),
    (f"cvt.{ANY_INTEGER}.{ANY_INTEGER}", "D = T", lambda op, a: a),
    (
        "cvt.sat.{{s8,u8,s16,u16}.{s32,u32},{s32,u32}.{s64,u64},u32.s32,s64.u64,u64.s16}",
        "D = T",
        lambda op, a: clamped(a, op.results[0]),
    ),
    (
        f"cvt{{{MODE}.{{f16,f32,f64}}.{{s32,u32,s64,u64}},.rn.{{f16,f32}}.{{s8,u8,s16,u16}},.rn.bf16.s32}}",
        "D = T",
        lambda op, a: a,
    ),
    (f"cvt{{{WHOLE}{FTZ}.s32.f32,{WHOLE}.u64.f64,.rzi.{ANY_INTEGER}.{{f16,f32,f64}}}}", "D = T", to_integer),
    (
        f"cvt{WHOLE}{{{FTZ}.f32.f32,.f64.f64,.f16.f16}}",
        "D = T",
        lambda op, a: math.copysign(ROUND[op.mode](a), a) if math.isfinite(a) else a,
    ),
    (f"cvt{MODE}{{.f16.f32,.f16.f64,.bf16.f32,{FTZ}.f32.f64}}", "D = T", lambda op, a: a),
    (
        f"cvt{{.f32.f16,.f32.bf16,.f64.f16,{FTZ}.f64.f32,.sat.f32.f32,.ftz.f32.f32,.rn.relu.f16.f32}}",
        "D = T",
        lambda op, a: a,
    ),
    ("cvt{.rn,.rz}.{f16x2,bf16x2}.f32", "D = T T", lambda op, a, b: [b, a]),
    ("cvt.rn.f16x2.e4m3x2", "f16x2 = b16", lambda op, a: [from_e4m3(a % 256), from_e4m3(a >> 8)]),
    ("cvt.rn.f16x2.e5m2x2", "f16x2 = b16", lambda op, a: [from_e5m2(a % 256), from_e5m2(a >> 8)]),
    ("cvt.rn.satfinite.{e4m3x2,e5m2x2}.f32", "b16 = T T", lambda op, a, b: to_f8(op, a) << 8 | to_f8(op, b)),
    ("cvt.rn.relu.{f16x2,bf16x2}.f32", "D = T T", lambda op, a, b: [b, a]),
    (
        "cvt.pack.sat.{u8,s8}.s32.b32",
        "u32 = s32 s32 b32",
        lambda op, a, b, c: (
            c << 16 | clamped(a, kind := op.opcode.split(".")[3]) % 256 << 8 | clamped(b, kind) % 256
        ),
    ),
    ("cvt.rna.tf32.f32", "b32 = b32", to_tf32),
]


def expand(pattern):
    """As a shell expands braces."""
    found = re.search(r"\{([^{}]*)\}", pattern)
    if not found:
        return [pattern]
    words = (pattern[: found.start()] + word + pattern[found.end() :] for word in found[1].split(","))
    return [*dict.fromkeys(itertools.chain.from_iterable(map(expand, words)))]


def instructions(pattern, signature, definition, operands=""):
    for opcode in expand(pattern):
        types = re.findall(r"\.(pred|b?[busf]\d+(?:x2)?)\b", opcode)
        names = {"T": types[-1], "D": types[0], "W": f"{types[-1][0]}{2 * width(types[-1])}"}
        results, sources = ([names.get(word, word) for word in side.split()] for side in signature.split("="))
        plain = ", ".join(f"{{{index}}}" for index in range(len(results + sources)))
        yield Instruction(opcode, results, sources, operands or plain, definition)
