"""The table's rows for mbarriers and bulk copies. native/asynchronous.h has what they call."""

from __future__ import annotations

from patchkit.emulator.rows import Row, action, formula

# A launch with larger clusters is lacking, so a cluster's shared memory is the block's own.
_SHARED = "shared shared::cluster"
_WORDS = {"space": _SHARED, "scope": "cta cluster", "T": "b64"}
_HINT = {"hint": "L2::cache_hint"}


def _at(operand: int, space: str = "$space") -> str:
    return f"access<{space}>(warp, in, {operand}, strong)"


def _number(operand: int) -> str:
    return f"warp.values<u32>(in, {operand})"


def arrivals(name: str) -> list[Row]:
    syntax, drops = f"mbarrier.{name}{{.release}}{{.scope}}{{.space}}.T", str(name == "arrive_drop").lower()
    call = f"mbarrier::arrive(warp, in, lanes, {_at(1)}, {{{drops}, %s}})"
    return [
        action(syntax, "state <- [a]", call % "false, nullptr, nullptr", **_WORDS),
        action(f"{syntax}{{.noComplete}}", "state <- [a] count:u32",
               call % f"$noComplete, {_number(2)}, nullptr", **_WORDS),
        action(f"{syntax}.expect_tx", "state <- [a] bytes:u32",
               call % f"false, nullptr, {_number(2)}", **_WORDS),
    ]  # fmt: skip


def waits(name: str, time_limit: str = "") -> list[Row]:
    syntax = f"mbarrier.{name}{{.acquire}}{{.scope}}{{.space}}.T"
    call = f"mbarrier::test(warp, in, lanes, {_at(1)}, warp.values<%s>(in, 2))"
    return [
        action(syntax, f"p:pred <- [a] state {time_limit}", call % "u64", **_WORDS),
        action(f"{syntax}.parity", f"p:pred <- [a] parity:u32 {time_limit}", call % "u32", **_WORDS),
    ]


def copies(syntax: str, load: str, store: str, in_global: str, rank: int) -> list[Row]:
    """`load` and `store` are the operands of each direction, and `in_global` reads the global side at %d."""
    shared, barrier = _at(0), _at(len(load.split()) - 1)
    loading = f"bulk::load(warp, lanes, {shared}, {in_global % 1}, {barrier})"
    storing = f"bulk::store(warp, lanes, {_at(rank + 1)}, {in_global % 0})"
    completion = {"completion": "mbarrier::complete_tx::bytes"}
    return [
        action(f"{syntax}.space.global.{mechanism}{hint}", f"<- {operands} {policy}", code,
               space=_SHARED, **completion, **_HINT)
        for mechanism, operands, code in (("completion", load, loading), ("bulk_group", store, storing))
        for hint, policy in (("", ""), (".hint", "policy:b64"))
    ]  # fmt: skip


def tensor_copies(rank: int) -> list[Row]:
    box = " ".join(["[map]:u64", *["corner:s32"] * rank])
    syntax = f"cp.async.bulk.tensor.{rank}d{{.tile}}"
    return copies(syntax, f"[to] {box} [barrier]", f"{box} [from]", f"bulk::box(warp, in, %d, {rank})", rank)


# fmt: off
MBARRIERS = [
    action("mbarrier.init{.space}.T", "<- [a] count:u32",
           f"mbarrier::init(warp, in, lanes, {_at(0)}, {_number(1)})", **_WORDS),
    action("mbarrier.inval{.space}.T", "<- [a]",
           f"mbarrier::invalidate(warp, in, lanes, {_at(0)})", **_WORDS),
    action("mbarrier.expect_tx{.relaxed}{.scope}{.space}.T", "<- [a] bytes:u32",
           f"mbarrier::expect(warp, in, lanes, {_at(0)}, {_number(1)}, 1)", **_WORDS),
    action("mbarrier.complete_tx{.relaxed}{.scope}{.space}.T", "<- [a] bytes:u32",
           f"mbarrier::expect(warp, in, lanes, {_at(0)}, {_number(1)}, -1)", **_WORDS),
    *arrivals("arrive"), *arrivals("arrive_drop"),
    *waits("test_wait"), *waits("try_wait"), *waits("try_wait", "nanoseconds:u32"),
    formula("mbarrier.pending_count.T", "d:u32 <- state", "d = mbarrier::pending_in(state)", T="b64"),
]

BULK_COPIES = [
    *copies("cp.async.bulk", "[to] [from]:u64 size:u32 [barrier]", "[to]:u64 [from] size:u32",
            "bulk::bytes(warp, in, %d)", 0),
    *(row for rank in range(1, 6) for row in tensor_copies(rank)),
    action("cp.async.bulk.commit_group", "<-", "bulk::commit(warp, lanes)"),
    action("cp.async.bulk.wait_group{.read}", "<- n:u32", f"bulk::wait(warp, lanes, *{_number(0)}, $read)"),
    action("fence.proxy.async{.space}", "<-", "bulk::fence(warp, lanes, $space)", space=f"{_SHARED} global"),
    # Copies here see memory as threads do, so these have nothing to do.
    action("fence.mbarrier_init.release.cluster", "<-", ""),
    action("prefetch{.space}.tensormap", "<- [a]", "", space="const param"),
]
# fmt: on
