"""Every formula of the table against the ISA's definition, on the edges of its types and on random bits."""

import itertools
import math
import random

import numpy as np
import pytest
from ptx_definitions import (
    DEFINITIONS,
    FIELDS,
    Near,
    decode,
    flushed,
    instructions,
    rounded,
    smallest_normal,
    width,
)

pytestmark = pytest.mark.slow

SAMPLES = 1024
GROUPS = [DEFINITIONS[start : start + 12] for start in range(0, len(DEFINITIONS), 12)]


def edges(kind):
    """As bits."""
    size = width(kind)
    if kind.endswith("x2"):
        halves = edges(kind[:-2])
        return [low | high << 16 for low, high in zip(halves, halves[3:] + halves[:3], strict=True)]
    if kind not in FIELDS:
        top = 1 << (size - 1)
        values = 0, 1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 2049, 65520, 2**24 + 1
        return sorted({value % (2 * top) for value in (*values, -1, -2, -129, top, top - 1, top + 1)})
    normal = 1 << FIELDS[kind][1]
    infinity = (1 << (size - 1)) - normal
    one = infinity // 2 // normal * normal
    half_step = one - (FIELDS[kind][1] + 1) * normal  # 1 + this is a tie
    sizes = (
        0,
        1,
        normal - 1,
        normal,
        one - normal,
        one,
        one + 1,
        one + normal // 2,
        half_step,
        infinity - 1,
        infinity,
    )
    return [value | sign << (size - 1) for value in (*sizes, infinity + normal // 2) for sign in (0, 1)]


def draw(rng, kind):
    if kind.endswith("x2"):
        return draw(rng, kind[:-2]) | draw(rng, kind[:-2]) << 16
    bits = rng.choice([rng.choice(edges(kind)), rng.getrandbits(width(kind)), rng.getrandbits(width(kind))])
    if (
        kind in FIELDS and rng.random() < 0.6
    ):  # near where other types end, and often half-way between two of their values
        exponent_bits, fraction_bits = FIELDS[kind]
        bias, kept = 2 ** (exponent_bits - 1) - 1, rng.choice([1, 2, 8, 11, 24, 52])
        exponent = bias + rng.choice(
            [0, 0, 1, 1, 2, 7, 8, 15, 16, 31, 32, 63, 64, 127, -1, -14, -15, -24, -25, -127, -149]
        )
        fraction = rng.choice([rng.getrandbits(kept), 2**kept - 1]) << fraction_bits >> kept
        return (
            rng.getrandbits(1) << exponent_bits | max(0, min(exponent, 2 * bias))
        ) << fraction_bits | fraction
    return bits


def samples(op):
    rng = random.Random(op.opcode)
    corners = [*itertools.islice(itertools.product(*map(edges, op.sources)), SAMPLES)]
    corners = (
        corners
        if len(corners) < SAMPLES
        else [[rng.choice(edges(kind)) for kind in op.sources] for _ in range(500)]
    )
    return corners + [[draw(rng, kind) for kind in op.sources] for _ in range(SAMPLES - len(corners))]


def statements(op, first_row):
    """Each operand has a row of the array, with a column for each thread."""
    names = [f"r{index}" for index in range(len(op.results + op.sources))]
    declarations, loads, stores = [".reg .b32 flag;"], [], []
    for row, (name, kind) in enumerate(zip(names, op.results + op.sources, strict=True), first_row):
        place, bits = f"[array0+{8 * SAMPLES * row}]", f"b{max(16, width(kind))}"
        declarations.append(f".reg .{'pred' if kind == 'pred' else bits} {name};")
        if row - first_row >= len(op.results):
            test = f"ld.global.b32 flag, {place}; setp.ne.b32 {name}, flag, 0;"
            loads.append(test if kind == "pred" else f"ld.global.{bits} {name}, {place};")
        else:
            choice = f"selp.b32 flag, 1, 0, {name}; st.global.b32 {place}, flag;"
            stores.append(choice if kind == "pred" else f"st.global.{bits} {place}, {name};")
    return "\n".join(["{", *declarations, *loads, f"{op.opcode} {op.operands.format(*names)};", *stores, "}"])


def flushes(op, kind):
    return "ftz" in op and kind in (("f32",) if "cvt" in op else FIELDS)


def agrees(op, kind, bits, wanted):
    if wanted is None or kind not in FIELDS:
        return wanted is None or (bits - wanted) % (1 << width(kind)) == 0
    found = decode(bits, kind)
    if isinstance(wanted, Near):
        # Below the normal numbers, the ISA bounds nothing.
        slack = max(wanted.absolute, smallest_normal(kind) * (2 if "ftz" in op or "div" in op else 2**-5))
        if wanted.value and math.isfinite(found - wanted.value):
            return abs(found - wanted.value) <= wanted.relative * abs(wanted.value) + slack
        wanted = wanted.value
    wanted = rounded(wanted, kind, op.mode)
    wanted = flushed(wanted, kind) if flushes(op, kind) else wanted
    if "sat" in op:
        wanted = min(wanted, 1.0) if wanted > 0 else 0.0
    if "relu" in op and wanted <= 0:
        wanted = 0.0
    return repr(found) == repr(wanted)


def is_right(op, sources, results):
    for shift in (0, 16) if op.results[0].endswith("x2") else (0,):
        values = []
        for bits, kind in zip(sources, op.sources, strict=True):
            value = decode(bits >> shift * kind.endswith("x2"), kind := kind.removesuffix("x2"))
            values.append(flushed(value, kind) if flushes(op, kind) else value)
        wanted = op.definition(op, *values)
        wanted = wanted[shift // 16] if isinstance(wanted, list) else wanted
        for kind, bits, value in zip(
            op.results, results, wanted if isinstance(wanted, tuple) else [wanted], strict=True
        ):
            if not agrees(op, kind.removesuffix("x2"), bits >> shift, value):
                return False
    return True


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: next(instructions(*group[0])).opcode)
def test_each_instruction_gives_what_the_isa_defines(device, group):
    ops, rows, body = [op for item in group for op in instructions(*item)], [], []
    for op in ops:
        body.append(statements(op, len(rows)))
        rows += [*([0] * SAMPLES for _ in op.results), *zip(*samples(op), strict=True)]
    code = "mad.lo.u64 array0, thread, 8, array0;\n" + "\n".join(body)
    (table,) = device.results(code, np.array(rows, np.uint64), grid=(SAMPLES // 128, 1, 1), block=(128, 1, 1))
    rows, wrong = iter(table.tolist()), []
    for op in ops:
        results, sources = (
            [*zip(*(next(rows) for _ in kinds), strict=True)] for kinds in (op.results, op.sources)
        )
        if bad := [pair for pair in zip(sources, results, strict=True) if not is_right(op, *pair)]:
            shown = "; ".join(" -> ".join(" ".join(map(hex, side)) for side in pair) for pair in bad[:3])
            wrong.append(f"{op.opcode}: {len(bad)} wrong, as in {shown}")
    assert not wrong, "\n".join(wrong)
