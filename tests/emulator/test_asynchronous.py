"""mbarriers, bulk copies and tensor maps: what the ISA and cuda.h define, and the faults in using them."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from patchkit.emulator.report import COUNTS_VARIABLE

pytestmark = pytest.mark.slow

# Thread 0 is `one`. `full` and `other` are mbarriers, of which `full` waits for one arrival.
START = """.shared .align 1024 .b8 tile[4096]; .shared .align 8 .b64 full, other;
    .reg .pred one, p, q; .reg .b32 a, b, at; .reg .b64 state, to;
    setp.eq.u64 one, thread, 0; cvt.u32.u64 at, thread; mov.u32 a, tile; mad.lo.u32 at, at, 4, a;
    @one mbarrier.init.shared.b64 [full], 1;
    fence.mbarrier_init.release.cluster; fence.proxy.async; bar.sync 0;
"""
SYNC, FENCE = "bar.sync 0;", "fence.proxy.async.shared::cta;"
READ, WRITE = "ld.shared.b32 a, [at];", "st.shared.b32 [at], at;"
COMMIT = "cp.async.bulk.commit_group;"
LOADING = "shared::cluster.global.mbarrier::complete_tx::bytes"


def wait(barrier="full", parity=0, guard=""):
    test = f"mbarrier.try_wait.parity.shared.b64 p, [{barrier}], {parity};"
    return f"{{ {guard and f'{guard} bra END;'} AGAIN: {test} @!p bra AGAIN; END: }}"


def expect(size):
    return f"@one mbarrier.arrive.expect_tx.shared.b64 _, [full], {size};"


def load(size=256, to="tile", source="array0"):
    return f"@one cp.async.bulk.{LOADING} [{to}], [{source}], {size}, [full];"


def store(size=256, to="array1", source="tile"):
    return f"@one cp.async.bulk.global.shared::cta.bulk_group [{to}], [{source}], {size};"


def load_box(corner, to="tile", tensor_map="array2"):
    box = f"[{tensor_map}, {{{', '.join(map(str, corner))}}}]"
    return f"@one cp.async.bulk.tensor.{len(corner)}d.{LOADING} [{to}], {box}, [full];"


def store_box(corner):
    box = f"[array2, {{{', '.join(map(str, corner))}}}]"
    return f"@one cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.tile.bulk_group {box}, [tile];"


def copy_out(words):
    """Each thread copies a word of the tile to array1."""
    chosen = f"setp.lt.u64 p, thread, {words}; mad.lo.u64 to, thread, 4, array1;"
    return f"{chosen} @p {READ} @p st.global.b32 [to], a;"


def numbers(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.uint32).reshape(shape)


def test_a_phase_ends_once_it_has_all_its_arrivals_and_bytes(device):
    ended = "mbarrier.test_wait.parity.shared.b64 p, [other], {};"
    steps = [
        ("mbarrier.init.shared.b64 [other], 3;" + ended.format(1), 1),  # the phase before the first
        (ended.format(0), 0),
        ("mbarrier.arrive.shared.b64 state, [other]; mbarrier.test_wait.shared.b64 p, [other], state;", 0),
        ("mbarrier.arrive.shared.b64 _, [other], 2; mbarrier.try_wait.shared.b64 p, [other], state;", 1),
        (ended.format(1), 0),
        ("mbarrier.arrive.noComplete.shared.b64 state, [other], 2; mbarrier.pending_count.b64 b, state;"
         "setp.eq.u32 p, b, 3;", 1),
        ("mbarrier.expect_tx.relaxed.cta.shared.b64 [other], 32;"
         "mbarrier.arrive.expect_tx.release.cta.shared.b64 _, [other], 16;" + ended.format(1), 0),
        ("mbarrier.complete_tx.relaxed.cta.shared.b64 [other], 32;" + ended.format(1), 0),
        ("mbarrier.complete_tx.relaxed.cta.shared.b64 [other], 16;"
         "mbarrier.try_wait.parity.acquire.cta.shared.b64 p, [other], 1, 1000;", 1),
        ("mbarrier.arrive_drop.shared.b64 _, [other], 2;" + ended.format(0), 0),
        ("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [other];" + ended.format(0), 1),
        # After the drop, one arrival ends a phase. This address is generic.
        ("cvta.shared.u64 to, other; mbarrier.arrive.b64 state, [to];"
         "mbarrier.test_wait.b64 p, [to], state;", 1),
        ("mbarrier.inval.shared.b64 [other]; mbarrier.init.shared.b64 [other], 1;" + ended.format(0), 0),
    ]  # fmt: skip
    body = "".join(
        f"{code} selp.b32 a, 1, 0, p; st.global.b32 [array0+{4 * index}], a;"
        for index, (code, _) in enumerate(steps)
    )
    (found,) = device.results(START + body, numbers(len(steps)), block=(1, 1, 1))
    assert found.tolist() == [answer for _, answer in steps]


def test_an_mbarrier_orders_threads_within_a_warp_and_across_warps(device):
    body = f"""@one mbarrier.init.shared.b64 [other], 64; {SYNC}
        cvt.u32.u64 b, thread; st.shared.b32 [at], b; mbarrier.arrive.shared.b64 _, [other]; {wait("other")}
        xor.b32 b, at, 4; ld.shared.b32 a, [b]; xor.b32 b, at, 128; ld.shared.b32 b, [b];
        mad.lo.u64 to, thread, 8, array0; st.global.v2.b32 [to], {{a, b}};"""
    (found,) = device.results(START + body, numbers(64, 2), block=(64, 1, 1))
    assert found.tolist() == [[thread ^ 1, thread ^ 32] for thread in range(64)]


def test_bytes_go_to_shared_memory_and_back(device):
    # Only thread 0 waits, and the block's barrier passes that on. The second group is the one left pending.
    body = [
        *(expect(256), load(96, source="array0+16"), load(160, "tile+96", "array0+256"), wait(guard="@!one")),
        *(SYNC, READ, "add.u32 a, a, 1000; st.shared.b32 [at], a;", FENCE, SYNC),
        *(
            store(128),
            COMMIT,
            store(128, "array1+256", "tile+128"),
            COMMIT,
            "cp.async.bulk.wait_group.read 1;",
        ),
        *("@one st.shared.b32 [tile], 0;", "cp.async.bulk.wait_group 0;", SYNC, WRITE),
    ]
    source, found = device.results(START + "".join(body), numbers(128), numbers(128), block=(64, 1, 1))
    tile, expected = np.concatenate([source[4:28], source[64:104]]) + 1000, numbers(128)
    expected[:32], expected[64:96] = tile[:32], tile[32:]
    assert found.tolist() == expected.tolist()


def test_a_producer_refills_a_stage_once_its_consumers_have_arrived(device):
    consume = f"{READ} add.u32 b, b, a; mbarrier.arrive.shared.b64 _, [other];"
    body = [
        f"@one mbarrier.init.shared.b64 [other], 64; {SYNC} mov.u32 b, 0;",
        *(expect(256), load(), wait(), consume, wait("other", guard="@!one"), FENCE),
        *(expect(256), load(source="array0+256"), wait(parity=1), consume),
        "mad.lo.u64 to, thread, 4, array1; st.global.b32 [to], b;",
    ]
    source, found = device.results(START + "".join(body), numbers(2, 64), numbers(64), block=(64, 1, 1))
    assert found.tolist() == source.sum(axis=0).tolist()


def map_of(tensor, shape, box, **modes):
    """Shapes are in NumPy's order."""
    return {"sizes": shape[::-1], "strides": tensor.strides[-2::-1], "box": box[::-1], **modes}


def box_of(tensor, shape, box, corner):
    padded = np.pad(tensor[tuple(map(slice, shape))], 16)
    return padded[
        tuple(slice(16 + start, 16 + start + size) for start, size in zip(corner, box, strict=True))
    ]


@pytest.mark.parametrize(
    ("stored", "shape", "box", "corner"),
    [
        ((24,), (21,), (16,), (12,)),
        ((6, 12), (5, 7), (8, 16), (-1, -4)),
        ((3, 4, 8), (3, 3, 8), (2, 2, 4), (1, 2, 4)),
        ((2, 3, 2, 8), (2, 3, 2, 8), (2, 2, 1, 4), (0, 1, 1, 0)),
        ((2, 3, 2, 3, 8), (2, 3, 2, 3, 6), (2, 2, 2, 2, 4), (1, 1, 0, -1, 4)),
    ],
)
def test_a_box_is_loaded_with_zeros_outside_the_tensor(device, stored, shape, box, corner):
    tensor, words = numbers(*stored), int(np.prod(box))
    body = [
        "prefetch.tensormap [array2];",
        expect(4 * words),
        load_box(corner[::-1]),
        wait(),
        copy_out(words),
    ]
    arrays = tensor, numbers(*box), map_of(tensor, shape, box)
    found = device.results(START + "".join(body), *arrays, block=(128, 1, 1))[1]
    assert found.tolist() == box_of(tensor, shape, box, corner).tolist()


@pytest.mark.parametrize(("mode", "span"), [(1, 32), (2, 64), (3, 128)])
def test_a_swizzle_moves_chunks_by_their_row_of_128_bytes(device, mode, span):
    tensor, box = numbers(64, 32), (2048 // span, span // 4)
    body = [expect(2048), load_box((0, 0)), wait(), copy_out(512)]
    arrays = tensor, numbers(16, 8, 4), map_of(tensor, tensor.shape, box, swizzle=mode)
    found = device.results(START + "".join(body), *arrays, block=(512, 1, 1))[1]
    plain = tensor[: box[0], : box[1]].reshape(16, 8, 4)
    for row, chunk in np.ndindex(16, 8):
        assert found[row, chunk ^ row % (span // 16)].tolist() == plain[row, chunk].tolist()


def test_a_box_is_stored_only_inside_the_tensor(device):
    tensor = numbers(12, 16)
    # The load's swizzle must be undone by the store. The hint is one of CUTLASS's constants, evict_normal.
    hinted = load_box((0, 0)).replace("bytes", "bytes.L2::cache_hint").replace("];", "], 0x1000000000000000;")
    body = [expect(256), hinted, wait(), store_box((8, 5)), COMMIT, "cp.async.bulk.wait_group 0;"]
    arrays = tensor, numbers(1), map_of(tensor, (11, 12), (8, 8), swizzle=1)
    found = device.results(START + "".join(body), *arrays)[0]
    tensor[5:11, 8:12] = tensor[:6, :4]
    assert found.tolist() == tensor.tolist()


FILLED = expect(256) + load()
STORED = WRITE + FENCE + SYNC + store() + COMMIT
STORE_AND_WAIT = store() + COMMIT + "cp.async.bulk.wait_group 0;"
FAULTS = {
    "a read before the wait": ("race", "a bulk copy writes shared memory that", FILLED + READ + wait()),
    "a read after another warp's wait": ("race", "thread (32,",
        FILLED + "setp.ge.u64 q, thread, 32;" + wait(guard="@q") + READ),
    "a read after another lane's wait": ("race", "thread (1,", FILLED + wait(guard="@!one") + READ),
    "a wait for the wrong phase": ("race", "wait for the copy", FILLED + wait(parity=1) + READ + wait()),
    "two copies to one place": ("race", "that a bulk copy writes",
        expect(512) + load() * 2 + wait()),
    "a refill under readers": ("race", "with no barrier",
        FILLED + wait() + READ + "@!one exit;" + FILLED + wait(parity=1)),
    "a write under a store": ("race", "that a bulk copy reads",
        STORED + "cp.async.bulk.wait_group 1;" + SYNC + WRITE + "cp.async.bulk.wait_group 0;"),
    "a store of what is being written": ("race", "with no barrier",
        WRITE + FENCE + STORE_AND_WAIT),
    "a store with no fence": ("race", "no fence.proxy.async",
        WRITE + SYNC + STORE_AND_WAIT),
    "a fence by a thread that knows of no store": ("race", "no fence.proxy.async",
        WRITE + "@one " + FENCE + SYNC + STORE_AND_WAIT),
    "a fence that the copy does not come after": ("race", "no fence.proxy.async",
        WRITE + SYNC + "@!one " + FENCE + STORE_AND_WAIT),
    "a fence for the other memory": ("race", "no fence.proxy.async",
        WRITE + "fence.proxy.async.global;" + SYNC + STORE_AND_WAIT),
    "a load of what was stored, with no fence": ("race", "global memory that a bulk copy reads",
        "@one st.global.b32 [array0], 1;" + FENCE + FILLED + wait()),
    "a use that may come before init": ("race", "with no barrier",
        "@one mbarrier.init.shared.b64 [other], 64; mbarrier.arrive.shared.b64 _, [other];"),
    "too few bytes": ("barrier", "it lacks 16 bytes", expect(272) + load() + wait()),
    "too many bytes": ("barrier", "it got 16 bytes too many", expect(240) + load() + wait()),
    "no arrival": ("barrier", "it lacks 1 arrival", load() + wait()),
    "too many arrivals": ("barrier", "makes 1 arrival at an mbarrier whose phase lacks 0", expect(16) * 2),
    "no init": ("barrier", "not initialized", wait("other")),
    "a use after inval": ("barrier", "not initialized",
        "@one mbarrier.inval.shared.b64 [full];" + SYNC + wait()),
    "an exit under a load": ("barrier", "exits without waiting", FILLED),
    "an exit under a store": ("barrier", "exits without waiting", STORED),
    "a source past the end": ("out-of-bounds", "reads 256 bytes at offset 1808", load(source="array0+1808")),
    "a target past the end": ("out-of-bounds", "writes 256 bytes at offset 3856", load(to="tile+3856")),
    "a tensor past its allocation": ("out-of-bounds", "reads 32 bytes at offset 2048", load_box((0, 6))),
    "no tensor map": ("out-of-bounds", "did not encode", load_box((0, 0), tensor_map="array0")),
    "another rank": ("out-of-bounds", "1 coordinates for a tensor of rank 2", load_box((0,))),
    "a store before the tensor": ("out-of-bounds", "negative coordinate", store_box((0, -1))),
    "a ragged size": ("misaligned", "not a multiple of 16", "mov.u32 b, 24;" + load("b")),
    "a ragged source": ("misaligned", "aligned to 16", load(source="array0+8")),
    "a ragged target of a box": ("misaligned", "aligned to 128", load_box((0, 0), "tile+64")),
    "a target that is declared with too little alignment": ("misaligned", "aligned to 128",
        ".shared .align 16 .b8 loose[256];" + load_box((0, 0), "loose")),
    "a ragged corner": ("misaligned", "off a multiple of 16", load_box((1, 0))),
}  # fmt: skip


def test_each_misuse_is_its_kind_of_fault(emulator):
    """One kernel holds them all, and array1 chooses: it is translated once."""
    branches = "".join(f"setp.eq.u32 p, b, {index}; @p bra L{index};" for index in range(len(FAULTS)))
    parts = "".join(f"L{index}: {code} exit;" for index, (_, _, code) in enumerate(FAULTS.values()))
    body = f"{START} ld.global.u32 b, [array1]; {branches} exit; {parts}"
    for index, (name, (kind, words, _)) in enumerate(FAULTS.items()):
        arrays = numbers(8, 64), np.full(64, index, np.uint32), {"sizes": [64, 9]}
        faults = emulator.launch(body, *arrays, block=(64, 1, 1)).report.faults
        assert [(fault.kind, words in fault.message) for fault in faults] == [(kind, True)], (name, faults)


@pytest.mark.parametrize(
    "between",
    [
        SYNC + "@one " + FENCE,
        SYNC + "setp.eq.u64 q, thread, 40; @q fence.proxy.async;" + SYNC,
        FENCE + "red.release.cta.shared.add.u32 [other], 1; @!one exit;"
        "AGAIN: ld.acquire.cta.shared.u32 b, [other]; setp.ne.u32 p, b, 64; @p bra AGAIN;",
    ],
)
def test_any_thread_between_a_store_and_its_copy_may_run_the_proxy_fence(device, between):
    body = START + "@one st.shared.b32 [other], 0;" + SYNC + "st.shared.b32 [at], 7;" + between
    assert (device.results(body + STORE_AND_WAIT, numbers(1), numbers(64), block=(64, 1, 1))[1] == 7).all()


def test_a_copy_lands_no_sooner_than_it_must(emulator):
    body = START + FILLED + SYNC + copy_out(64) + wait()
    ran = emulator.launch(body, numbers(64), numbers(64), block=(64, 1, 1))
    assert np.isnan(ran.arrays[1].view(np.float32)).all()


def test_a_box_counts_the_sectors_that_are_inside_its_tensor(emulator):
    body, arrays = START + expect(128) + load_box((4, 5)) + wait(), (numbers(8, 64), numbers(1), {})
    (counts,) = emulator.launch(body, *arrays, env={COUNTS_VARIABLE: "1"}).report.counts
    assert counts.sectors == 3 * 2  # three of its four rows, which each lie across two


def encoded(device, changes):
    script = Path(__file__).with_name("encoding.py")
    return device.run(sys.executable, script, device.library, json.dumps(changes))


CUBE = {"sizes": [8, 8, 8], "strides": [32, 256], "box": [8, 4, 2]}
ACCEPTED = [
    *({}, CUBE, {"shift": 16}, {"result_shift": 64}, {"sizes": [64, 1 << 32]}, {"box": [4, 256]}),
    *({"strides": [(1 << 40) - 16]}, {"swizzle": 1}, {"promotion": 3}, {"type": 9}),
]
REFUSED = [
    *({"result_shift": 32}, {"shift": 8}, {"type": 99}, {"sizes": []}, {"sizes": [4] * 6, "box": [4] * 6}),
    *({"sizes": [0, 8]}, {"sizes": [64, (1 << 32) + 1]}, {"strides": [264]}, {"strides": [1 << 40]}),
    *({"box": [8, 0]}, {"box": [8, 257]}, {"box": [6, 4]}, {"steps": [1, 0]}, {"steps": [1, 9]}),
    *({"interleave": 1}, {**CUBE, "interleave": 3}, {**CUBE, "interleave": 2, "swizzle": 1, "shift": 16}),
    *({"swizzle": 1, "box": [16, 4]}, {"swizzle": 99}, {"promotion": 4}, {"fill": 1}, {"type": 7, "fill": 2}),
]


def test_the_encoder_keeps_the_rules_of_cuda_h(device):
    statuses = encoded(device, ACCEPTED + REFUSED).output.split()
    assert statuses == ["0"] * len(ACCEPTED) + ["1"] * len(REFUSED)  # CUDA_ERROR_INVALID_VALUE


@pytest.mark.parametrize(
    ("changes", "lacking"),
    [
        ({**CUBE, "interleave": 1}, "with an interleave"),
        ({"swizzle": 3}, "whose swizzle is wider than the box's rows"),
        ({"swizzle": 4, "box": [32, 4]}, "that swizzle chunks of more than 16 bytes"),
        ({"type": 7, "fill": 1}, "that fill with NaN"),
        ({"steps": [1, 2]}, "with element strides"),
        ({"type": 11}, "that flush to zero or round to tf32"),
        ({"type": 13}, "of packed 4-bit or 6-bit values"),
    ],
)
def test_a_mode_that_it_lacks_is_named(emulator, changes, lacking):
    assert encoded(emulator, [changes]).report.lacking.message == f"tensor maps {lacking}"
