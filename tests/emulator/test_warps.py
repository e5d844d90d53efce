"""Instructions that pass values between the threads of a warp or a block, against the ISA's definitions."""

import functools
import itertools
import operator

import numpy as np
import pytest

pytestmark = pytest.mark.slow

ALL = 0xFFFFFFFF
VALUES = np.random.default_rng(0).integers(0, 1 << 32, 32, np.uint32)


def each(device, snippets, values=VALUES, **options):
    """Each snippet sets `d` from `a`, which is the thread's value. Gives a row of results for each."""
    start = """.reg .b32 a, d, t, lane; .reg .pred p, q;
        mad.lo.u64 array0, thread, 4, array0; mad.lo.u64 array1, thread, 4, array1;
        ld.global.b32 a, [array0]; mov.u32 lane, %laneid;"""
    body = "".join(
        f"\n{{ mov.b32 d, 0; {snippet}; st.global.b32 [array1+{values.nbytes * row}], d; }}"
        for row, snippet in enumerate(snippets)
    )
    results = np.zeros((len(snippets), values.size), np.uint32)
    return device.results(start + body, values, results, **{"block": (values.size, 1, 1), **options})[
        1
    ].tolist()


def shuffled(mode, lane, b, c):
    """The lane that is read, and whether it is in range."""
    b, clamp, segment = b & 31, c & 31, c >> 8 & 31
    last, first = lane & segment | clamp & ~segment, lane & segment
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment}[mode]
    in_range = source >= last if mode == "up" else source <= last
    return source if in_range else lane, in_range


def test_shuffles(device):
    shapes = [
        *itertools.product(("up", "down", "bfly", "idx"), (0, 1, 5, 16, 31, 33), (0, 31, 0x1800, 0x181F, 7))
    ]
    calls = [f"shfl.sync.{mode}.b32 d|p, a, {b}, {c}, {ALL}" for mode, b, c in shapes]
    found = each(device, calls + [f"{call}; selp.b32 d, 1, 0, p" for call in calls])
    wanted = [[shuffled(mode, lane, b, c) for lane in range(32)] for mode, b, c in shapes]
    assert found[: len(calls)] == [[VALUES[source] for source, _ in row] for row in wanted]
    assert found[len(calls) :] == [[in_range for _, in_range in row] for row in wanted]


def test_the_two_sides_of_a_branch_exchange_values(device):
    snippet = f"""setp.lt.u32 p, lane, 16; @p bra low;
        shfl.sync.bfly.b32 d, a, 16, 31, {ALL}; bra done;
        low: not.b32 t, a; shfl.sync.bfly.b32 d, t, 17, 31, {ALL}; done: mov.b32 d, d"""
    assert each(device, [snippet]) == [
        [VALUES[lane ^ 17] if lane < 16 else ~VALUES[lane ^ 16] for lane in range(32)]
    ]


def test_votes_count_only_the_lanes_of_their_mask(device):
    halves = "setp.lt.u32 p, lane, 16; selp.b32 t, 0xffff, 0xffff0000, p;"
    limits = 0, 5, 16, 32
    tests = [f"{halves} setp.lt.u32 q, lane, {limit};" for limit in limits]
    votes = [
        f"{test} vote.sync.{mode}.pred p, q, t; selp.b32 d, 1, 0, p"
        for mode in ("all", "any", "uni")
        for test in tests
    ]
    found = each(device, votes + [f"{test} vote.sync.ballot.b32 d, !q, t" for test in tests])
    groups = [
        [[other < limit for other in range(lane & 16, (lane & 16) + 16)] for lane in range(32)]
        for limit in limits
    ]
    wanted = [
        [judge(group) for group in row]
        for judge in (all, any, lambda it: len(set(it)) == 1)
        for row in groups
    ]
    wanted += [[ALL << limit & 0xFFFF << (lane & 16) for lane in range(32)] for limit in limits]
    assert found == wanted


def test_reductions_and_matches(device):
    signed, numbers = VALUES.view(np.int32).tolist(), VALUES.tolist()
    wanted = {
        "add.s32": sum(signed),
        "min.s32": min(signed),
        "max.s32": max(signed),
        "min.u32": min(numbers),
        "max.u32": max(numbers),
        **{
            f"{name[:3].rstrip('_')}.b32": functools.reduce(getattr(operator, name), numbers)
            for name in ("and_", "or_", "xor")
        },
    }
    snippets = [f"redux.sync.{name} d, a, {ALL}" for name in wanted]
    *reduced, matched = each(device, [*snippets, f"and.b32 t, a, 3; match.any.sync.b32 d, t, {ALL}"])
    assert reduced == [[value & ALL] * 32 for value in wanted.values()]
    assert matched == [
        sum(1 << other for other in range(32) if numbers[other] & 3 == value & 3) for value in numbers
    ]


def test_a_warp_that_is_not_full(device):
    snippets = (
        f"setp.eq.u32 p, a, a; vote.sync.ballot.b32 d, p, {ALL}",
        f"bar.warp.sync {ALL}; activemask.b32 d",
    )
    assert each(device, snippets, VALUES[:5]) == [[31] * 5] * 2


def test_barriers_that_count(device):
    tests = [f"mov.u32 t, %tid.x; setp.lt.u32 q, t, {limit};" for limit in (0, 33, 70)]
    snippets = [f"{test} bar.red.popc.u32 d, 0, q" for test in tests]
    snippets += [
        f"{test} barrier.red.{op}.pred p, 0, q; selp.b32 d, 1, 0, p" for op in ("and", "or") for test in tests
    ]
    assert each(device, snippets, np.zeros(70, np.uint32)) == [
        [value] * 70 for value in (0, 33, 70, 0, 0, 1, 0, 1, 1)
    ]


def test_a_named_barrier_hands_values_from_one_warp_to_another(device):
    snippet = """.shared .b32 slots[32]; .reg .b32 at; mov.u32 at, slots; mad.lo.u32 at, lane, 4, at;
        setp.lt.u64 p, thread, 32; @p bra consume;
        st.shared.b32 [at], a; bar.arrive 3, 64; bra done;
        consume: bar.sync 3, 64; ld.shared.b32 d, [at]; done: griddepcontrol.wait; nanosleep.u32 1"""
    assert each(device, [snippet], np.arange(64, dtype=np.uint32)) == [[*range(32, 64), *[0] * 32]]


def test_special_registers(device):
    grid, block = (2, 3, 2), (5, 4, 3)
    names = [f"{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"]
    names += ["laneid", *(f"lanemask_{name}" for name in ("eq", "lt", "le", "ge", "gt")), "dynamic_smem_size"]
    body = ".reg .b32 at, t, d; .reg .b64 offset; mov.u32 at, 0;"
    for name, size in [*zip(names[5::-1], (*grid[::-1], *block[::-1]), strict=True)]:
        body += f"mov.u32 t, %{name}; mad.lo.u32 at, at, {size}, t;"
    body += f"mul.wide.u32 offset, at, {4 * len(names)}; add.u64 array0, array0, offset;"
    body += "".join(
        f"mov.u32 d, %{name}; st.global.b32 [array0+{4 * index}], d;" for index, name in enumerate(names)
    )
    (found,) = device.results(
        body, np.zeros((12 * 60, len(names)), np.uint32), grid=grid, block=block, shared=1024
    )
    wanted = []
    for place in np.ndindex(grid[::-1]):
        for number, thread in enumerate(np.ndindex(block[::-1])):
            own = 1 << number % 32
            masks = own, own - 1, 2 * own - 1, -own & ALL, -2 * own & ALL
            wanted.append([*thread[::-1], *place[::-1], *block, *grid, number % 32, *masks, 1024])
    assert found.tolist() == wanted
