"""Seeded random programs, against a checker that keeps every access and what each thread knows of them."""

import copy
import json
import random
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

pytestmark = pytest.mark.slow

OPS = re.findall(r"[A-Z_]{3,}", Path(__file__).with_name("ordering.cu").read_text().split("};")[0])
ALL = 0xFFFFFFFF
# Lane 3 stands for the other 29, which take part in barriers and nothing else.
THREADS = [(block, warp, lane) for block in range(2) for warp in range(3) for lane in range(4)]


class Step(NamedTuple):
    op: str
    block: int = 0  # or a stream
    warps: int = 0
    lanes: int = 0
    is_shared: bool = False
    at: int = 0
    size: int = 0
    stride: int = 0
    value: int = 0


class Access(NamedTuple):
    number: int
    op: str
    block: tuple
    places: frozenset
    value: int


def conflict(one, other):
    ops = {one.op, other.op}
    if ops == {"LOAD"} or not one.places & other.places:
        return False
    return bool(ops & {"LOAD", "STORE"}) or ("BLOCK_ATOMIC" in ops and one.block != other.block)


class Checker:
    def __init__(self):
        self.accesses, self.races, self.launches, self.stream = [], [], 0, 0
        self.host, self.flags, self.threads = frozenset(), {}, {}
        # For each stream: what is known after its work, and to a kernel that starts early.
        self.ended, self.early = [frozenset()] * 2, [frozenset()] * 2
        self.awaited = frozenset()

    def after(self, step):
        new = copy.copy(self)
        for name in ("accesses", "races", "flags", "threads", "ended", "early"):
            setattr(new, name, copy.copy(getattr(self, name)))
        new.on_host(step) if OPS.index(step.op) >= OPS.index("LAUNCH") else new.on_device(step)
        return new

    def access(self, known, op, block, places, value):
        new = Access(len(self.accesses), op, block, frozenset(places), value)
        self.races += [(old, new) for old in self.accesses if old.number not in known and conflict(old, new)]
        self.accesses.append(new)
        self.ended[self.stream] |= {new.number}
        return known | {new.number}

    def on_host(self, step):
        stream = self.stream = step.block
        self.flags, self.threads = {}, {}
        self.ended[stream] |= self.host
        if step.op == "SYNCHRONIZE":
            self.host = self.ended[stream]
        elif step.op.startswith("LAUNCH"):
            self.launches, self.awaited = self.launches + 1, self.ended[stream]
            known = self.early[stream] | self.host if step.op == "LAUNCH_EARLY" else self.awaited
            self.early[stream] = known
            self.threads = dict.fromkeys(THREADS, (known, frozenset(), frozenset()))
        elif step.op == "AWAIT_STREAM":
            self.ended[stream] |= self.ended[1 - stream]
            self.early[stream], self.early[1 - stream] = self.ended[stream], self.ended[1 - stream]
        elif step.op == "COPY":
            self.access(self.ended[stream], "STORE", (), range(step.at, step.at + step.size), step.value)
            self.early[stream] = self.ended[stream]

    def on_device(self, step):
        """A thread has what it knows, and the parts that fences have made visible to its block and to all."""
        chosen = [
            it for it in THREADS if it[0] == step.block and step.warps >> it[1] & step.lanes >> it[2] & 1
        ]
        if step.op.startswith("SYNC"):
            parts = zip(*(self.threads[it] for it in chosen), strict=True)
            self.threads |= dict.fromkeys(chosen, tuple(frozenset().union(*part) for part in parts))
        for thread in chosen:
            (known, near, far), (block, _, lane) = self.threads[thread], thread
            if step.size:
                start, owner = step.at + lane * step.stride, (self.launches, block)
                places = [(owner, at) if step.is_shared else at for at in range(start, start + step.size)]
                known = self.access(known, step.op, owner, places, step.value + lane)
            elif step.op.endswith("FENCE"):
                near, far = known, known if step.op == "FENCE" else far
            elif step.op in ("SET", "RELEASE"):
                self.flags[step.at] = (block, near, far) if step.op == "SET" else (block, known, known)
            elif step.op == "AWAIT":
                writer, to_block, to_all = self.flags[step.at]
                seen = to_all | to_block if writer == block else to_all
                known, near, far = known | seen, near | seen, far | to_all
            elif step.op == "AWAIT_KERNEL":
                known |= self.awaited
                self.early[self.stream] = self.awaited
            self.threads[thread] = known, near, far


def random_step(rng, ops, checker, number, value):
    op, block, warp = rng.choice(ops), rng.randrange(2), 1 << rng.randrange(3)
    lanes = rng.choice([1, 1, 2, 4, 3, 6, 7])
    if not checker.threads and OPS.index(op) < OPS.index("LAUNCH"):
        return Step("LAUNCH", block)
    if op in ("LOAD", "STORE", "ATOMIC", "BLOCK_ATOMIC", "COPY"):
        size = 4 if "ATOMIC" in op else rng.choice([1, 4, 4])
        at, stride = rng.randrange(0, 8, size), rng.choice([0, size])
        return Step(op, block, warp, lanes, op != "COPY" and rng.random() < 0.4, at, size, stride, value)
    if op in ("SYNC_BLOCK", "SYNC_WARPS"):
        return Step(op, block, 7 if op == "SYNC_BLOCK" else 7 - warp, ALL)
    if op in ("SET", "RELEASE") or (op == "AWAIT" and not checker.flags):
        return Step(op.replace("AWAIT", "SET"), block, warp, lanes & -lanes, at=number)
    lanes = ALL if op == "SYNC_LANES" and rng.random() < 0.3 else lanes
    return Step(op, block, warp, lanes, at=rng.choice([*checker.flags]) if op == "AWAIT" else 0)


def random_program(seed, has_few_values):
    """No step races but perhaps the last, and most come close to it."""
    rng, checker, steps = random.Random(seed), Checker(), []
    within, between = OPS[2 : OPS.index("LAUNCH")], OPS[OPS.index("LAUNCH") : -1]
    ops = ["LOAD", "STORE"] * 3 + rng.sample(within, rng.randint(2, 8)) * 2 + ["AWAIT"] * rng.randrange(5)
    ops += between * (seed % 3 == 0)
    length = rng.randrange(5, 80)
    for attempt in range(600):
        value = rng.choice([1, 2]) if has_few_values else 3 * len(steps)
        step = random_step(rng, ops, checker, len(steps), value)
        after = checker.after(step)
        is_last = len(steps) >= length
        if is_last and seed % 2:
            break
        # The fewer accesses it races with, the easier the race is to miss.
        fits = 0 < len(after.races) <= 1 + attempt // 200 if is_last else not after.races
        if fits or (has_few_values and all(one.value == other.value for one, other in after.races)):
            checker, steps = after, [*steps, step]
            if is_last:
                break
    return [Step("LAUNCH"), Step("SYNCHRONIZE"), *steps, Step("END")], checker.races


@pytest.mark.parametrize("has_few_values", [False, True])
def test_a_race_is_found_if_and_only_if_there_is_one(emulator, tmp_path, has_few_values):
    programs = [random_program(seed, has_few_values) for seed in range(400)]
    rows = [(OPS.index(step.op), *step[1:]) for steps, _ in programs for step in steps]
    np.array(rows, np.uint32).tofile(tmp_path / "programs")
    assert emulator.run(emulator.build("ordering"), tmp_path / "programs").status == 0
    found, number = defaultdict(set), -1
    for event in map(json.loads, (emulator.folder / "report").read_text().splitlines()):
        number += event["event"] == "launched"
        found[number] |= {event["kind"]} if event["event"] == "fault" else set()
    assert number + 1 == len(programs)
    for seed, (steps, races) in enumerate(programs):
        # A race with a store of the value that is there already may be let pass.
        is_sure = any(one.op == other.op == "STORE" and one.value != other.value for one, other in races)
        is_sure |= bool(races) and not has_few_values
        allowed = [{"race"}] if is_sure else [{"race"}, set()] if races else [set()]
        assert found[seed] in allowed, (seed, races, *steps)
    assert min(Counter(bool(found[seed]) for seed in range(len(programs))).values()) > 40
