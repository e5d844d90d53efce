// Barriers in shared memory, whose phases wait for threads and for the bytes of bulk copies.
#include <algorithm>
#include <cstring>
#include <utility>

#include "asynchronous.h"
#include "transfers.h"

namespace emulator {
namespace {

constexpr u32 most = (1 << 20) - 1;         // of arrivals, and of bytes, in one phase
constexpr u64 marker = 0x7fa57fa57fa57fa5;  // fills an mbarrier's memory, so that a store over it shows

// Calls `visit(address, lanes)` for each address, until the block is abandoned.
template <class Visit> void each_address(WarpState & warp, Mask lanes, const Access & at, Visit visit) {
    while (lanes && warp.live) {
        const u64 address = at.addresses[first(lanes)];
        const Mask alike = lanes & lanes_where([&](u32 lane) { return at.addresses[lane] == address; });
        visit(address, alike);
        lanes &= ~alike;
    }
}

template <class Visit> void each_mbarrier(WarpState & warp, Mask lanes, const Access & at, Visit visit) {
    each_address(warp, lanes, at, [&](u64 address, Mask alike) {
        if (Mbarrier * barrier = find_mbarrier(warp, alike, address)) visit(*barrier, alike);
    });
}

// A plain store, which races with any use that no barrier orders.
void fill(Warp & warp, const Instruction & in, Mask lanes, Access at, u64 value) {
    u64 values[32];
    std::fill_n(values, 32, value);
    at.manner = plain;
    warp.store<8>(in, lanes, at, values);
}

bool add_bytes(WarpState & warp, u32 lane, Mbarrier & barrier, s64 bytes) {
    const bool fits = std::abs(barrier.bytes += bytes) <= most;
    if (!fits) abandon_at(warp, lane, "barrier", "takes an mbarrier's count of bytes past 2^20 - 1");
    return fits;
}

std::string counted(s64 number, const std::string & noun) {
    return std::to_string(number) + " " + noun + (number == 1 ? "" : "s");
}

}  // namespace

void abandon_at(WarpState & warp, u32 lane, const char * kind, const std::string & deed) {
    warp.block->fault(kind, warp.pc - 1, Block::no_pc, [&] { return warp.describe(lane) + " " + deed; });
    warp.block->abandon();
}

Transfers & Transfers::of(Block & block) {
    if (!block.transfers) block.transfers = std::make_shared<Transfers>();
    return *block.transfers;
}

Mbarrier * find_mbarrier(WarpState & warp, Mask lanes, u64 address) {
    if (!warp.reach(first(lanes), Space::shared, address, 8, 8, true)) return nullptr;
    Access at = {Space::shared, strong, {}};
    u64 values[32];
    std::fill_n(at.addresses, 32, address);
    warp.load<8>(warp.block->launch.program.code[warp.pc - 1], lanes, at, values);
    auto & known = Transfers::of(*warp.block).mbarriers;
    const auto found = known.find(address);
    if (found != known.end() && values[first(lanes)] == marker) return &found->second;
    abandon_at(warp, first(lanes), "barrier",
               "uses an mbarrier that is not initialized, or was written over");
    return nullptr;
}

bool Mbarrier::complete_if_due() {
    if (pending || bytes) return false;
    ++phase, pending = expected, completed = arrived;
    return true;
}

// Copies land only once the block can do no more without them, and only as many as end the phase.
void Transfers::start_turn(Block & block) {
    failed_waits.clear();
    for (auto & [address, barrier] : mbarriers) {
        if (!std::exchange(barrier.is_awaited, false)) continue;
        while (!barrier.in_flight.empty()) {
            const BulkCopy & copy = barrier.in_flight.front();
            copy.land(block);
            barrier.arrived.known |= copy.has_written, barrier.bytes -= copy.size;
            barrier.in_flight.pop_front();
            block.has_stored = true;
            if (barrier.complete_if_due()) break;
        }
    }
}

bool Transfers::report_deadlock(Block & block) {
    if (failed_waits.empty()) return false;
    const Wait & wait = failed_waits.front();
    const Mbarrier & barrier = mbarriers.at(wait.address);
    block.fault("barrier", wait.pc, Block::no_pc, [&] {
        const std::string why = barrier.pending ? "it lacks " + counted(barrier.pending, "arrival")
                                : barrier.bytes > 0
                                    ? "it lacks " + counted(barrier.bytes, "byte")
                                    : "it got " + counted(-barrier.bytes, "byte") + " too many";
        return block.warps[wait.warp].describe(wait.lane) + " waits for phase " +
               std::to_string(barrier.phase) + " of an mbarrier, which never ends: " + why;
    });
    return true;
}

namespace mbarrier {

void init(Warp & any, const Instruction & in, Mask lanes, const Access & at, const u32 * counts) {
    WarpState & warp = state(any);
    each_address(warp, lanes, at, [&](u64 address, Mask alike) {
        const u32 lane = first(alike), count = counts[lane];
        if (!warp.reach(lane, Space::shared, address, 8, 8, true)) return;
        if (count - 1 >= most)
            return abandon_at(warp, lane, "barrier", "sets up an mbarrier for " + counted(count, "arrival"));
        Mbarrier & barrier = Transfers::of(*warp.block).mbarriers[address];
        if (!barrier.in_flight.empty())
            return abandon_at(warp, lane, "barrier", "sets up an mbarrier that a bulk copy still uses");
        fill(warp, in, alike, at, marker);
        barrier = {count, count};
    });
}

void invalidate(Warp & warp, const Instruction & in, Mask lanes, const Access & at) {
    each_mbarrier(state(warp), lanes, at,
                  [&](Mbarrier &, Mask alike) { fill(warp, in, alike, at, ~u64(0)); });
}

void expect(Warp & any, const Instruction &, Mask lanes, const Access & at, const u32 * bytes, int sign) {
    WarpState & warp = state(any);
    warp.block->has_stored = true;
    each_mbarrier(warp, lanes, at, [&](Mbarrier & barrier, Mask alike) {
        EACH_IN(alike, lane) {
            if (!add_bytes(warp, lane, barrier, sign * s64(bytes[lane]))) return;
            barrier.complete_if_due();
        }
    });
}

void arrive(Warp & any, const Instruction & in, Mask lanes, const Access & at, const Arrive & how) {
    WarpState & warp = state(any);
    u64 states[32] = {};
    warp.block->has_stored = true;
    each_mbarrier(warp, lanes, at, [&](Mbarrier & barrier, Mask alike) {
        barrier.arrived |= warp.block->ordering.release(warp.index, alike);
        EACH_IN(alike, lane) {
            const u32 count = how.counts ? how.counts[lane] : 1;
            if (how.bytes && !add_bytes(warp, lane, barrier, how.bytes[lane])) return;
            if (count - 1 >= barrier.pending) {
                const std::string counts = counted(count, "arrival") + " at an mbarrier whose phase lacks ";
                return abandon_at(warp, lane, "barrier", "makes " + counts + std::to_string(barrier.pending));
            }
            states[lane] = u64(barrier.pending) << 32 | barrier.phase;
            barrier.pending -= count, barrier.expected -= how.drops ? count : 0;
            if (barrier.complete_if_due() && how.must_not_complete)
                return abandon_at(warp, lane, "barrier", "ends a phase of an mbarrier with .noComplete");
        }
    });
    warp.write(in, 0, lanes, states);
}

void test_parity(Warp & any, const Instruction & in, Mask lanes, const Access & at, Mask odd) {
    WarpState & warp = state(any);
    Block & block = *warp.block;
    u32 results[32] = {};
    each_mbarrier(warp, lanes, at, [&](Mbarrier & barrier, Mask alike) {
        const Mask passing = alike & (barrier.phase % 2 ? ~odd : odd), waiting = alike & ~passing;
        EACH_IN(passing, lane) results[lane] = 1;
        block.ordering.acquire(warp.index, passing, barrier.completed);
        if (!waiting) return;
        const u32 lane = first(waiting);
        block.transfers->failed_waits.push_back({warp.index, lane, warp.pc - 1, at.addresses[lane]});
        if (!barrier.pending && !barrier.in_flight.empty()) barrier.is_awaited = block.has_stored = true;
        warp.poll();
    });
    warp.write(in, 0, lanes, results);
}

}  // namespace mbarrier
}  // namespace emulator
