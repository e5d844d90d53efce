"""Matrix instructions. Which lane holds which element follows the ISA's figures."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow

LANES = [divmod(lane, 4) for lane in range(32)]
PER_REGISTER = {"f16": 2, "bf16": 2, "tf32": 1, "s8": 4, "u8": 4, "f32": 1, "s32": 1}


def registers(elements, kind):
    """From a row of elements for each lane, to a row of lanes for each register."""
    elements = np.ascontiguousarray(
        elements, {"f16": "f2", "s8": "i1", "u8": "u1", "s32": "i4"}.get(kind, "f4")
    )
    if kind == "bf16":
        elements = (elements.view(np.uint32) >> 16).astype(np.uint16)
    return elements.view(np.uint32).T


def run(device, code, sources, count, before=""):
    """`code` reads s0, s1, ... and writes d0, d1, ..."""
    body = f""".reg .b32 s<{len(sources)}>, d<{count}>;
        mad.lo.u64 array0, thread, 4, array0; mad.lo.u64 array1, thread, 4, array1;"""
    body += (
        "".join(f"ld.global.b32 s{index}, [array0+{128 * index}];" for index in range(len(sources))) + code
    )
    body += "".join(f"st.global.b32 [array1+{128 * index}], d{index};" for index in range(count))
    return device.results(
        body, np.array(sources, order="C"), np.zeros((count, 32), np.uint32), before=before
    )[1]


def vector(name, start, count):
    return "{" + ", ".join(f"{name}{start + index}" for index in range(count)) + "}"


@pytest.mark.parametrize(
    ("m", "k", "sums", "left", "right"),
    [
        *(
            (16, k, *kinds)
            for k in (8, 16)
            for kinds in (("f16",) * 3, ("f32", "f16", "f16"), ("f32", "bf16", "bf16"))
        ),
        *((16, k, "f32", "tf32", "tf32") for k in (4, 8)),
        *((m, k, "s32", "s8", "s8") for m, k in ((8, 16), (16, 16), (16, 32))),
        (16, 32, "s32", "u8", "s8"),
    ],
)
def test_products(device, m, k, sums, left, right):
    rng, packed = np.random.default_rng(k), PER_REGISTER[left]
    ranges = {"s8": (-128, 128), "u8": (0, 256)}  # floats stay small, so that every sum is exact
    a, b, c = (
        rng.integers(*ranges.get(kind, (-9, 9)), shape)
        for kind, shape in ((left, (m, k)), (right, (k, 8)), (sums, (m, 8)))
    )
    steps = range(0, k, 4 * packed)
    in_a = [
        [
            a[row + group, step + packed * place + i]
            for step in steps
            for row in range(0, m, 8)
            for i in range(packed)
        ]
        for group, place in LANES
    ]
    in_b = [
        [b[step + packed * place + i, group] for step in steps for i in range(packed)]
        for group, place in LANES
    ]

    def in_sums(matrix):
        return registers(
            [
                [matrix[row + group, 2 * place + i] for row in range(0, m, 8) for i in (0, 1)]
                for group, place in LANES
            ],
            sums,
        )

    parts = registers(in_a, left), registers(in_b, right), in_sums(c)
    if left == "tf32":
        parts[0][:] |= np.where(parts[0], 0x1FFF, 0).astype(np.uint32)  # bits that the type does not have
    starts, count = np.cumsum([0, *map(len, parts)]), len(parts[2])
    operands = ", ".join(
        [
            vector("d", 0, count),
            *(vector("s", start, len(part)) for start, part in zip(starts, parts, strict=False)),
        ]
    )
    code = f"mma.sync.aligned.m{m}n8k{k}.row.col.{sums}.{left}.{right}.{sums} {operands};"
    assert run(device, code, np.concatenate(parts), count).tolist() == in_sums(a @ b + c).tolist()


@pytest.mark.parametrize(
    ("m", "n", "sums", "layouts"),
    [
        (16, 16, "f16", "row col row col"),
        (8, 32, "f32", "row col col row"),
        (32, 8, "f32", "col row row row"),
    ],
)
def test_wmma(device, m, n, sums, layouts):
    """Only what is in memory is defined. Rows are padded, so that the stride counts."""
    rng, shape, stride = np.random.default_rng(m), f"m{m}n{n}k16", 48
    a, b, c = (rng.integers(-9, 9, size) for size in ((m, 16), (16, n), (m, n)))
    layout = dict(zip("abcd", layouts.split(), strict=True))
    kind = {"a": "f16", "b": "f16", "c": sums, "d": sums}
    held = {name: vector(name, 0, 4 if name in "cd" and sums == "f16" else 8) for name in "abcd"}

    def stored(name, matrix):
        lines = matrix if layout[name] == "row" else matrix.T
        return np.pad(lines, ((0, 0), (0, stride - lines.shape[1]))).astype(f"float{kind[name][1:]}", "C")

    form = {name: f"{name}.sync.aligned.{layout[name]}.{shape}.global.{kind[name]}" for name in "abcd"}
    body = ".reg .b32 a<8>, b<8>, c<8>, d<8>;"
    body += "".join(f"wmma.load.{form[it]} {held[it]}, [array{at}], {stride};" for at, it in enumerate("abc"))
    body += f"""wmma.mma.sync.aligned.{layout["a"]}.{layout["b"]}.{shape}.{sums}.{sums}
        {", ".join(held[name] for name in "dabc")}; wmma.store.{form["d"]} [array3], {held["d"]}, {stride};"""
    found = device.results(body, *map(stored, "abcd", (a, b, c, 0 * c)))[3]
    assert found.tolist() == stored("d", a @ b + c).tolist()


def in_lanes(tiles):
    return np.ascontiguousarray(tiles).reshape(len(tiles), 64).view(np.uint32)


@pytest.mark.parametrize(("count", "transposes"), [(1, False), (2, True), (4, False), (4, True)])
def test_loading_tiles(device, count, transposes):
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    code = f""".reg .b32 at, lane, base; mov.u32 base, rows; mov.u32 lane, %laneid;
        mad.lo.u32 at, lane, 16, base;
        st.shared.v4.b32 [at], {vector("s", 0, 4)}; bar.sync 0;
        xor.b32 lane, lane, 5; mad.lo.u32 at, lane, 16, base;
        ldmatrix.sync.aligned.m8n8.x{count}{".trans" if transposes else ""}.shared.b16
        {vector("d", 0, count)}, [at];"""
    tiles = rows[np.arange(32) ^ 5].reshape(4, 8, 8)[:count]
    found = run(device, code, rows.view(np.uint32).T, count, ".shared .align 16 .b8 rows[512];")
    assert found.tolist() == in_lanes(tiles.swapaxes(1, 2) if transposes else tiles).tolist()


def test_transposing_a_tile(device):
    tile = np.arange(64, dtype=np.uint16).reshape(1, 8, 8)
    found = run(device, "movmatrix.sync.aligned.m8n8.trans.b16 d0, s0;", in_lanes(tile), 1)
    assert found.tolist() == in_lanes(tile.swapaxes(1, 2)).tolist()
