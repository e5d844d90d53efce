// Where threads wait for each other, and what is reported when they would wait for ever.
#include <algorithm>

#include "machine.h"
#include "report.h"
#include "transfers.h"

namespace emulator {

// Within a warp

void Warp::meet(const Instruction & in, Mask lanes, const Mask * members, const u32 * values, Finish finish) {
    WarpState & warp = state(*this);
    const Mask absent = live & ~lanes;
    if (!(lanes & lanes_where([=](u32 lane) {
              return bool(members[lane] & absent) | !(members[lane] & bit.of[lane]);
          })))
        return finish(warp, in, lanes, values);
    EACH_IN(lanes, lane) {
        warp.members[lane] = members[lane], warp.offered[lane] = values[lane];
        if (members[lane] & bit.of[lane]) continue;
        warp.block->fault("barrier", warp.pc - 1, Block::no_pc, [&] {
            return warp.describe(lane) + " is not in the mask of the lanes that it waits for";
        });
        return warp.block->abandon();
    }
    warp.suspend(Path::meeting, warp.pc, lanes, {0, 0, false, 0, finish});
}

bool Warp::converge(Mask lanes) {
    WarpState & warp = state(*this);
    warp.converged_at = warp.pc;
    if (lanes != live) warp.suspend(Path::converging, warp.pc, lanes);
    return lanes == live;
}

// Lanes may meet at different instructions, if these are of the same kind.
bool WarpState::end_meetings() {
    const auto lanes_with = [&](const Path & one) {
        Mask lanes = 0;
        for (const Path & other : paths) {
            const bool is_alike =
                one.state == Path::meeting ? one.arrival.finish == other.arrival.finish : one.pc == other.pc;
            if (other.state == one.state && is_alike) lanes |= other.lanes;
        }
        return lanes;
    };
    Mask complete = 0;
    for (const Path & path : paths) {
        if (path.state == Path::converging && lanes_with(path) == live) complete |= path.lanes;
        if (path.state != Path::meeting) continue;
        const Mask absent = live & ~lanes_with(path);
        complete |= path.lanes & lanes_where([&](u32 lane) { return !(members[lane] & absent); });
    }
    for (size_t i = 0, size = paths.size(); i < size; ++i) {
        const Path path = paths[i];
        const Mask lanes = path.lanes & complete;
        if (!lanes) continue;
        if (lanes != path.lanes) paths.push_back({path.state, path.pc, path.lanes & ~lanes, path.arrival});
        if (path.state == Path::meeting)
            path.arrival.finish(*this, block->launch.program.code[path.pc - 1], lanes, offered);
        paths[i] = {Path::ready, path.pc - (path.state == Path::converging), lanes, {}};
    }
    return complete;
}

void Warp::order_memory(Mask lanes, const Mask * members) {
    RaceChecker & races = state(*this).block->races;
    while (lanes) {
        const Mask group = members[first(lanes)] & live;
        group == live ? races.order_warp(index) : races.order_lanes(index, group);
        lanes &= ~group;
    }
}

void Warp::fence() { state(*this).block->races.fence(); }

// Within a block

static void check_barrier(u32 barrier, u32 threads) {
    if (barrier >= 16 || threads % 32) report::lacks("a barrier above 15, or for a part of a warp");
}

void Warp::wait(Mask lanes, const Arrival & arrival) {
    check_barrier(arrival.barrier, arrival.threads);
    state(*this).suspend(Path::at_barrier, state(*this).pc, lanes, arrival);
}

void Warp::arrive(u32 number, u32 threads) {
    check_barrier(number, threads);
    Block & block = *state(*this).block;
    Block::Barrier & barrier = block.barriers[number];
    block.races.release(index, barrier.clock);
    ++barrier.arrived;
}

// A barrier counts warps, and one for the whole block does not wait for those that have exited.
bool Block::release_barriers() {
    Mask waiting[16] = {}, live = 0;
    for (const WarpState & warp : warps) {
        if (!warp.live) continue;
        live |= bit.of[warp.index];
        const u32 barrier = warp.paths[0].arrival.barrier;
        const auto is_there = [=](const Path & it) {
            return it.state == Path::at_barrier && it.arrival.barrier == barrier;
        };
        if (std::all_of(warp.paths.begin(), warp.paths.end(), is_there))
            waiting[barrier] |= bit.of[warp.index];
    }
    for (u32 number = 0; number < 16; ++number) {
        Mask present = waiting[number];
        if (!present) continue;
        const u32 threads = warps[first(present)].paths[0].arrival.threads,
                  arrived = barriers[number].arrived;
        const u32 needed = threads ? threads / 32 : count(live);
        if (arrived + count(present) < needed) continue;
        while (count(present) > 1 && arrived + count(present) > needed)
            present ^= bit.of[31 - leading_zeros(present)];
        barriers[number].arrived -= needed - count(present);
        if (!threads) check_pairing(present);
        release(number, present, present == live);
        return true;
    }
    return false;
}

void Block::release(u32 number, Mask waiting, bool is_whole_block) {
    u32 tally[2] = {};
    counts.barriers += count(waiting);
    EACH_IN(waiting, index) {
        for (const Path & path : warps[index].paths)
            tally[0] += count(path.lanes & path.arrival.votes), tally[1] += count(path.lanes);
        if (!is_whole_block) races.release(index, barriers[number].clock);
    }
    if (is_whole_block) races.order_block();
    EACH_IN(waiting, index) {
        WarpState & warp = warps[index];
        if (!is_whole_block) races.acquire(index, barriers[number].clock), races.order_warp(index);
        for (Path & path : warp.paths) {
            if (path.arrival.is_aligned && path.pc != warp.paths[0].pc) {
                fault("barrier", warp.paths[0].pc - 1, path.pc - 1, [&] {
                    return warp.describe(first(warp.paths[0].lanes)) +
                           " and another of its warp wait at different barriers";
                });
            }
            if (path.arrival.finish)
                path.arrival.finish(warp, launch.program.code[path.pc - 1], path.lanes, tally);
            path.state = Path::ready;
        }
    }
}

// Warps may meet at different barriers, as in two branches that each have one. But if a warp is then left
// alone at a barrier that the others have passed, it took one that they never came to.
void Block::check_pairing(Mask waiting) {
    const WarpState & leader = warps[first(waiting)];
    const u32 pc = leader.paths[0].pc - 1;
    for (const WarpState & other : warps) {
        if (!has_unmatched_barrier || other.live || other.last_barrier != pc) continue;
        if (other.unmatched_barrier == leader.unmatched_barrier) continue;
        fault("barrier", leader.unmatched_barrier, other.unmatched_barrier, [&] {
            return leader.describe(first(leader.live)) +
                   " waits at a barrier that other warps of the block skip";
        });
    }
    bool differs = false;
    EACH_IN(waiting, index) differs |= (warps[index].last_barrier = warps[index].paths[0].pc - 1) != pc;
    if (!differs || has_unmatched_barrier) return;
    has_unmatched_barrier = true;
    for (WarpState & warp : warps) warp.unmatched_barrier = warp.last_barrier;
}

void Block::report_deadlock() {
    if (transfers && transfers->report_deadlock(*this)) return;
    // The fewest lanes are likely those that went astray, and the most are where all should be.
    std::map<u32, std::pair<u32, std::string>> waiting;
    for (const WarpState & warp : warps)
        for (const Path & path : warp.paths) {
            auto & [lanes, who] = waiting[path.pc - (path.state != Path::polling)];
            if (!lanes) who = warp.describe(first(path.lanes));
            lanes += count(path.lanes);
        }
    const auto [fewest, most] = std::minmax_element(
        waiting.begin(), waiting.end(), [](auto & a, auto & b) { return a.second.first < b.second.first; });
    fault("barrier", fewest->first, fewest == most ? no_pc : most->first,
          [&, who = fewest->second.second] { return who + " waits for threads that never come"; });
}

}  // namespace emulator
