"""Loads, stores, atomics and calls, against the ISA's definitions."""

import itertools
import struct

import numpy as np
import pytest
from ptx_definitions import decode, flushed, rounded, width

pytestmark = pytest.mark.slow

ONE_THREAD = {"block": (1, 1, 1)}
BYTES = np.arange(0x78, 0x98, dtype=np.uint8)


def test_a_narrow_load_extends_by_its_type_and_a_narrow_store_truncates(device):
    kinds = [f"{sign}{bits}" for sign in "sub" for bits in (8, 16, 32, 64)]
    body = ".reg .b64 d;"
    for row, kind in enumerate(kinds):
        body += f"ld.global.{kind} d, [array0+8]; st.global.b64 [array1+{16 * row}], d;"
        body += f"st.global.{kind} [array1+{16 * row + 8}], d;"
    _, found = device.results(body, BYTES, np.zeros((len(kinds), 2), np.uint64), **ONE_THREAD)
    word = int.from_bytes(BYTES[8:16].tobytes(), "little")
    assert found.tolist() == [[decode(word, kind) % 2**64, word % 2 ** width(kind)] for kind in kinds]


@pytest.mark.parametrize("space", ["shared", "local"])
def test_values_travel_between_spaces_and_generic_addresses(device, space):
    body = f""".{space} .align 16 .b8 kept[32]; .reg .b64 generic, back; .reg .b32 a, b, c, d; .reg .pred p;
        prefetch.global.L2 [array0]; ld.global.nc.L2::128B.v4.b32 {{a, b, c, d}}, [array0+16];
        st.{space}.v4.b32 [kept+16], {{d, c, b, a}}; cvta.{space}.u64 generic, kept;
        add.u64 generic, generic, 32;
        ld.v2.b32 {{a, b}}, [generic+-16]; cvta.to.{space}.u64 back, generic; ld.{space}.u8 c, [back+-1];
        isspacep.{space} p, generic; selp.b32 d, 1, 0, p; isspacep.global p, generic; @p mov.b32 d, 2;
        st.global.cs.v4.b32 [array1], {{a, b, c, d}};"""
    words = BYTES.view(np.uint32)
    assert device.results(body, BYTES, np.zeros(4, np.uint32), **ONE_THREAD)[1].tolist() == [
        words[7],
        words[6],
        BYTES[19],
        1,
    ]


def test_variables_start_as_they_are_declared_and_literals_have_every_spelling(device):
    before = (
        ".global .align 4 .u32 numbers[3] = {0x10, 010};\n.const .f32 half = 0.5;\n.global .b8 unused[1];"
    )
    loads = (
        "ld.global.u32 d, [numbers]",
        "ld.global.u32 d, [numbers+4]",
        "ld.global.u32 d, [numbers+8]",
        "ld.const.b32 d, [half]",
    )
    moves = (
        "mov.f32 d, 0f3F000001",
        "mov.f32 d, 0d3FE0000000000000",
        "mov.f32 d, -2.0",
        "mov.u32 d, -1",
        "mov.u32 d, 0b11U",
        "mov.u32 d, WARP_SZ",
    )
    body = ".reg .b32 d;" + "".join(
        f"{code}; st.global.b32 [array0+{4 * row}], d;" for row, code in enumerate(loads + moves)
    )
    (found,) = device.results(body, np.zeros(10, np.uint32), before=before, **ONE_THREAD)
    assert found.tolist() == [16, 8, 0, 0x3F000000, 0x3F000001, 0x3F000000, 0xC0000000, 2**32 - 1, 3, 32]


def float_sum(kind, flushes):
    def add(a, b, c):
        keep = (lambda value: flushed(value, kind)) if flushes else float
        return keep(rounded(keep(decode(a, kind)) + keep(decode(b, kind)), kind, "rn"))

    return add


@pytest.mark.parametrize("space", ["global", "shared"])
def test_atomics(device, space):
    updates = {
        **{f"add.{kind}": lambda a, b, c: a + b for kind in ("s32", "u64")},
        **{
            f"{name}.{kind}": lambda a, b, c, pick=pick, kind=kind: pick(decode(a, kind), decode(b, kind))
            for name, pick in (("min", min), ("max", max))
            for kind in ("s32", "u32", "s64")
        },
        "inc.u32": lambda a, b, c: 0 if a >= b else a + 1,
        "dec.u32": lambda a, b, c: b if a == 0 or a > b else a - 1,
        "and.b32": lambda a, b, c: a & b,
        "or.b64": lambda a, b, c: a | b,
        "xor.b32": lambda a, b, c: a ^ b,
        "exch.b64": lambda a, b, c: b,
        **{f"cas.{kind}": lambda a, b, c: c if a == b else a for kind in ("b16", "b64")},
        "add.f32": float_sum("f32", flushes=space == "global"),
        "add.f64": float_sum("f64", flushes=False),
        "add.noftz.f16": float_sum("f16", flushes=False),
        "add.noftz.f16x2": float_sum("f16", flushes=False),
    }
    values = 0, 1, 2, 2**64 - 1, 0x3C003C00, 0x3FF0000080000001
    pairs = [*itertools.product(values, repeat=2)]
    tests = [
        (name, kind)
        for name in updates
        for kind in ("atom", "red")
        if kind == "atom" or name[:3] not in ("exc", "cas")
    ]
    body = ".shared .b64 cells[36]; .reg .b64 cell, all; mad.lo.u64 array0, thread, 16, array0;"
    body += f"mov.u64 cell, {'cells' if space == 'shared' else 'array2'}; mad.lo.u64 cell, thread, 8, cell;"
    body += "mad.lo.u64 array1, thread, 16, array1;"
    for row, (name, kind) in enumerate(tests):
        bits, start = f"b{width(name.rpartition('.')[2])}", 16 * len(pairs) * row
        operands = "[cell], b, 7" if "cas" in name else "[cell], b"
        body += f"""{{ .reg .{bits} a, b; ld.global.{bits} a, [array0]; ld.global.{bits} b, [array0+8];
            st.{space}.{bits} [cell], a;
            {kind}.{space}.{name} {"a, " if kind == "atom" else ""}{operands};
            ld.volatile.{space}.{bits} b, [cell];
            st.global.{bits} [array1+{start}], a; st.global.{bits} [array1+{start + 8}], b; }}"""
    arrays = (
        np.array(pairs, np.uint64),
        np.zeros((len(tests), len(pairs), 2), np.uint64),
        np.zeros(len(pairs), np.uint64),
    )
    found = device.results(body, *arrays, block=(len(pairs), 1, 1))[1].tolist()
    for (name, kind), results in zip(tests, found, strict=True):
        type_ = name.rpartition(".")[2]
        size = 2 ** width(type_)
        for (a, b), (before, after) in zip(pairs, results, strict=True):
            assert before == a % size, (kind, name)
            for shift in (0, 16) if type_.endswith("x2") else (0,):
                wanted = updates[name](a % size >> shift, b % size >> shift, 7)
                wanted = wanted if type_[0] == "f" else decode(wanted, type_)
                assert repr(decode(after >> shift, type_.removesuffix("x2"))) == repr(wanted), (
                    kind,
                    name,
                    a,
                    b,
                )


def test_threads_take_a_lock_in_turn(device):
    body = """.reg .b32 old, total; .reg .pred taken;
        again: atom.acquire.gpu.global.cas.b32 old, [array0], 0, 1; setp.ne.b32 taken, old, 0;
        @taken bra again;
        membar.gl; ld.global.u32 total, [array0+4]; add.u32 total, total, 1; st.global.u32 [array0+4], total;
        fence.acq_rel.gpu; st.release.gpu.global.b32 [array0], 0;"""
    assert device.results(body, np.zeros(2, np.uint32), grid=(3, 1, 1), block=(40, 1, 1))[0].tolist() == [
        0,
        120,
    ]


def test_vector_registers_arguments_in_registers_and_generic_names(device):
    before = ".func (.reg .v2 .u32 out) swap(.reg .v2 .u32 in) { mov.v2.u32 out, {in.y, in.x}; ret; }"
    body = """.reg .v2 .u32 pair; .shared .b32 cell; ld.global.v2.u32 pair, [array0];
        call (pair), swap, (pair); st.shared.b32 [cell], 7; ld.b32 pair.y, [cell];
        st.global.v2.u32 [array0], pair;"""
    assert device.results(body, np.array([1, 2], np.uint32), block=(1, 1, 1), before=before)[0].tolist() == [
        2,
        7,
    ]


@pytest.mark.parametrize("op", ["add", "sub", "mad"])
def test_a_carry_goes_from_word_to_word(device, op):
    words = np.random.default_rng(0).choice([0, 1, 2**31, 2**32 - 1, 12345], (32, 8)).astype(np.uint32)
    chain = f"{op}.cc.u32 a0, a0, b0; {op}c.cc.u32 a1, a1, b1; {op}c.cc.u32 a2, a2, b2; {op}c.u32 a3, a3, b3;"
    if op == "mad":
        chain = "mad.lo.cc.u32 a0, b0, b1, a0; madc.hi.cc.u32 a1, b0, b1, a1;"
        chain += "addc.cc.u32 a2, a2, 0; addc.u32 a3, a3, 0;"
    body = f""".reg .u32 a<4>, b<4>; mad.lo.u64 array0, thread, 32, array0;
        ld.global.v4.u32 {{a0, a1, a2, a3}}, [array0]; ld.global.v4.u32 {{b0, b1, b2, b3}}, [array0+16];
        {chain} st.global.v4.u32 [array0], {{a0, a1, a2, a3}};"""
    for given, found in zip(words, device.results(body, words.copy())[0], strict=True):
        a, b, result = (int.from_bytes(it.tobytes(), "little") for it in (given[:4], given[4:], found[:4]))
        assert result == {"add": a + b, "sub": a - b, "mad": a + int(given[4]) * int(given[5])}[op] % 2**128


def test_a_function_is_called_from_two_places_by_some_threads(device):
    before = """.func (.param .b32 result) collatz(.param .b32 given)
        { .reg .b32 n, steps, t; .reg .pred p; ld.param.b32 n, [given]; mov.b32 steps, 0;
          next: st.param.b32 [result], steps; setp.le.u32 p, n, 1; @p ret;
          and.b32 t, n, 1; setp.eq.u32 p, t, 1; @p mad.lo.u32 n, n, 3, 1; @!p shr.u32 n, n, 1;
          add.u32 steps, steps, 1; bra next; }"""
    call = """{ .param .b32 in; .param .b32 out; st.param.b32 [in], n;
        call (out), collatz, (in); ld.param.b32 n, [out]; }"""
    body = f""".reg .b32 n; .reg .pred p; cvt.u32.u64 n, thread; mad.lo.u64 array0, thread, 4, array0;
        {call} setp.lt.u32 p, n, 10; @p bra done; {call} done: st.global.b32 [array0], n; exit;"""

    def steps(n):
        return 0 if n <= 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    (found,) = device.results(body, np.zeros(32, np.uint32), before=before)
    assert found.tolist() == [steps(n) if steps(n) < 10 else steps(steps(n)) for n in range(32)]


def test_printf(device):
    text = b"%s %03d %.2f %llx %%\n\0"
    before = f""".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments);
.global .b8 text[{len(text)}] = {{{", ".join(map(str, text))}}};\n.global .b8 word[3] = {{104, 105}};"""
    body = f""".local .align 8 .b8 list[32]; .reg .b64 p; .param .b64 a; .param .b64 b; .param .b32 count;
        cvta.global.u64 p, word; st.local.b64 [list], p; st.local.b32 [list+8], -7;
        st.local.b64 [list+16], 0x{struct.pack(">d", 1.5).hex()}; st.local.b64 [list+24], 0x123456789;
        cvta.global.u64 p, text; st.param.b64 [a], p; cvta.local.u64 p, list; st.param.b64 [b], p;
        call (count), vprintf, (a, b);"""
    assert device.launch(body, np.zeros(1), before=before, **ONE_THREAD).output == "hi -07 1.50 123456789 %\n"


COPIES = """.shared .align 16 .b8 tiles[1024]; .reg .b32 at, t, a, b, c, d; mov.u32 at, tiles;
    mov.u32 t, %tid.x;
    mad.lo.u32 at, t, 16, at; mad.lo.u64 array0, thread, 16, array0;
    mad.lo.u64 array1, thread, 16, array1;
    cp.async.cg.shared.global.L2::128B [at], [array0], 16; cp.async.commit_group;
    min.u32 t, t, 16; cp.async.ca.shared.global [at+512], [array0], 16, t; cp.async.commit_group;"""
READ = "ld.shared.v4.b32 {{a, b, c, d}}, [at+{0}]; st.global.v4.b32 [array1+{0}], {{a, b, c, d}};"
SOURCE = (np.arange(512) % 200 + 1).astype(np.uint8).reshape(32, 16)


def test_asynchronous_copies_land_by_groups_and_fill_with_zeros(device):
    body = f"{COPIES} cp.async.wait_group 1; {READ.format(0)} cp.async.wait_all; {READ.format(512)}"
    _, (whole, cut) = device.results(body, SOURCE, np.zeros((2, 32, 16), np.uint8))
    assert (whole == SOURCE).all() and (cut == np.tril(SOURCE, -1)).all()


def test_a_copy_that_nobody_waited_for_has_not_landed(emulator):
    body = f"{COPIES} cp.async.wait_group 1; bar.sync 0; {READ.format(512)}"
    ran = emulator.launch(body, SOURCE, np.zeros((2, 32, 16), np.uint8))
    assert (ran.arrays[1][1] == 255).all() and {fault.kind for fault in ran.report.faults} == {"race"}
    neighbours = f"{COPIES} bar.sync 0; cp.async.wait_all; xor.b32 at, at, 16; {READ.format(0)}"
    assert {fault.kind for fault in emulator.launch(neighbours, SOURCE, np.zeros(128)).report.faults} == {
        "race"
    }


@pytest.mark.parametrize(
    ("space", "kind", "stride", "sectors", "conflicts"),
    [
        *(("global", "b32", stride, sectors, 0) for stride, sectors in ((0, 1), (4, 4), (8, 8), (32, 32))),
        *(
            ("shared", "b32", stride, 0, extra)
            for stride, extra in ((0, 0), (4, 0), (8, 1), (128, 31), (132, 0))
        ),
        *(("shared", "b8", 1, 0, 0), ("shared", "b64", 8, 0, 0), ("shared", "b64", 16, 0, 2)),
    ],
)
def test_counts(emulator, space, kind, stride, sectors, conflicts):
    body = f""".shared .align 16 .b8 tile[8192]; .reg .b64 at, d; .reg .b32 lane;
        mov.u64 at, {"tile" if space == "shared" else "array0"}; mov.u32 lane, %laneid;
        mad.wide.u32 at, lane, {stride}, at; ld.{space}.{kind} d, [at]; bar.sync 0;"""
    options = {"grid": (3, 1, 1), "block": (64, 1, 1), "env": {"PATCHKIT_EMULATOR_COUNTS": "1"}}
    warps, prologue = 6, 7  # the instructions that `launch` puts around the body
    assert emulator.launch(body, np.zeros(1024), **options).report.counts == [
        (warps * (prologue + 5), warps * sectors, warps * conflicts, warps)
    ]
