// What the instructions for mbarriers and bulk copies call.
#pragma once

#include "warp.h"

namespace emulator {

// In mbarriers.cpp
namespace mbarrier {

struct Arrive {
    bool drops, must_not_complete;
    const u32 *counts, *bytes;  // for each lane; null for 1 and for 0
};

// The state that an arrival gives is opaque. Here it has the phase, and above that the pending count.
INLINE u32 pending_in(u64 state) { return state >> 32; }

void init(Warp &, const Instruction &, Mask, const Access &, const u32 * counts);
void invalidate(Warp &, const Instruction &, Mask, const Access &);
void expect(Warp &, const Instruction &, Mask, const Access &, const u32 * bytes, int sign);
void arrive(Warp &, const Instruction &, Mask, const Access &, const Arrive &);
void test_parity(Warp &, const Instruction &, Mask, const Access &, Mask odd);

template <class T>
INLINE void test(Warp & warp, const Instruction & in, Mask lanes, const Access & at, const T * phases) {
    test_parity(warp, in, lanes, at, lanes_where([=](u32 lane) { return phases[lane] & 1; }));
}

}  // namespace mbarrier

// In bulk_copies.cpp
namespace bulk {

// A copy's end in global memory, for each lane: an address and a size, or a tensor map and a box's corner.
struct Global {
    const u64 * addresses;
    s64 offset;
    const u32 * sizes;
    u32 rank;
    const s32 * corner[5];
};

INLINE Global bytes(Warp & warp, const Instruction & in, int operand) {
    return {warp.values<u64>(in, operand), in.operands[operand].offset, warp.values<u32>(in, 2), 0, {}};
}

INLINE Global box(Warp & warp, const Instruction & in, int operand, u32 rank) {
    Global box = {warp.values<u64>(in, operand), in.operands[operand].offset, nullptr, rank, {}};
    for (u32 axis = 0; axis < rank; ++axis) box.corner[axis] = warp.values<s32>(in, operand + 1 + axis);
    return box;
}

void load(Warp &, Mask, const Access & to, const Global & from, const Access & barrier);
void store(Warp &, Mask, const Access & from, const Global & to);
void fence(Warp &, Mask, Space);
void commit(Warp &, Mask);
void wait(Warp &, Mask, u32 groups_left, bool only_reads);

}  // namespace bulk
}  // namespace emulator
