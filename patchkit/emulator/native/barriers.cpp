// Where threads wait for each other, and what is reported when they would wait for ever.
#include <algorithm>
#include <utility>

#include "machine.h"
#include "transfers.h"

namespace emulator {

// Within a warp

// Those of the lanes whose members are all among them, and have given the same mask.
static Mask have_met(Mask lanes, const Mask * members, Mask live) {
    Mask met = 0;
    for (Mask rest = lanes; rest;) {
        const Mask mask = members[first(rest)];
        const Mask alike = rest & lanes_where([=](u32 lane) { return members[lane] == mask; });
        met |= (mask & live) == alike ? alike : 0, rest &= ~alike;
    }
    return met;
}

void Warp::meet(const Instruction & in, Mask lanes, const Mask * members, const u32 * values, Finish finish) {
    WarpState & warp = state(*this);
    if (have_met(lanes, members, live) == lanes) return finish(warp, in, lanes, values);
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
    if (lanes != live) warp.suspend(Path::converging, warp.pc, lanes);
    if (lanes == live && live != all_lanes)
        warp.block->fault("barrier", warp.pc - 1, Block::no_pc, [&] {
            return warp.describe(first(live)) + " needs its whole warp for a matrix, and some lanes are absent";
        });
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
        complete |= path.lanes & have_met(lanes_with(path), members, live);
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

// A lane that has exited counts as one that has arrived.
void Warp::order_memory(Mask lanes, const Mask * members) {
    const Mask missing = ~low_bits<Mask>(ntid[0] * ntid[1] * ntid[2] - 32 * index);
    while (lanes) {
        const Mask group = members[first(lanes)];
        state(*this).block->ordering.sync_warp(index, (group | missing) == all_lanes ? all_lanes : group);
        lanes &= ~group;
    }
}

void Warp::fence(Mask lanes, Manner scope) {
    Ordering & ordering = state(*this).block->ordering;
    ordering.fence(index, lanes, scope & block_scope), state(*this).locks.fence(lanes, scope & block_scope);
    ordering.agent->has_system_fence |= bool(scope & system_scope);
}

// Between launches

void Warp::launch_dependents() { state(*this).block->has_launched_dependents = true; }

// The next launch starts once every block has allowed it, so it comes after what any block waited for first.
void Warp::wait_for_prerequisites(Mask lanes) {
    Block & block = *state(*this).block;
    Task & task = block.grid.task;
    block.ordering.acquire(index, lanes, {task.awaited});
    if (!block.has_launched_dependents) task.passed_on = task.awaited;
}

// Within a block

static void check_barrier(WarpState & warp, u32 barrier, u32 threads) {
    if (barrier >= 16 || threads % 32) report::lacks("a barrier above 15, or for a part of a warp");
    if (threads && count(warp.block->barriers[barrier].users |= bit.of[warp.index]) > threads / 32)
        report::unchecked("a way to try each grouping of more warps than a barrier counts",
                          place_of(&warp.block->launch.program, warp.pc - 1));
}

void Warp::wait(Mask lanes, const Arrival & arrival) {
    check_barrier(state(*this), arrival.barrier, arrival.threads);
    state(*this).suspend(Path::at_barrier, state(*this).pc, lanes, arrival);
}

void Warp::arrive(u32 number, u32 threads) {
    check_barrier(state(*this), number, threads);
    Block & block = *state(*this).block;
    Block::Barrier & barrier = block.barriers[number];
    barrier.released |= block.ordering.release(index, all_lanes);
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
        release(number, present, threads ? count(present) == warps.size() : present == live);
        return true;
    }
    return false;
}

void Block::release(u32 number, Mask waiting, bool is_whole_block) {
    u32 tally[2] = {};
    Barrier & barrier = barriers[number];
    grid.counts.barriers += count(waiting);
    EACH_IN(waiting, index) {
        for (const Path & path : warps[index].paths)
            tally[0] += count(path.lanes & path.arrival.votes), tally[1] += count(path.lanes);
        if (!is_whole_block) barrier.released |= ordering.release(index, all_lanes);
    }
    if (is_whole_block) {
        check_turns(warps[first(waiting)], tally[1]);
        ordering.sync_block();
        for (Barrier & it : barriers) it.users = 0;
    }
    if (is_whole_block && !transfers && !launch.program.has_bulk_copies)
        shadow.forget();  // no barrier waits for a bulk copy
    EACH_IN(waiting, index) {
        WarpState & warp = warps[index];
        if (!is_whole_block) ordering.acquire(index, all_lanes, barrier.released);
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
    if (!barrier.arrived) barrier.released = {};
}

// Threads that leave a loop before the others may have exited, or may have skipped its barrier on their way.
void Block::check_turns(WarpState & warp, u32 threads) {
    const Instruction & in = launch.program.code[warp.paths[0].pc - 1];
    u32 & before = threads_at_barriers[in.location];  // an unrolled loop has a copy for each turn
    if (std::exchange(before, threads) > threads && warp.paths[0].arrival.is_aligned)
        warp.unchecked(in, "a way to tell whether the threads that left a loop early exit or skip its barrier");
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
    // In a loop, a store that the waiting threads have made too may lie after the barrier, and come before
    // it.
    EACH_IN(final_stores.empty() ? 0 : waiting, index)
        for (const auto & [store, lanes] : warps[index].stores)
            if (const auto it = final_stores.find(store);
                it != final_stores.end() && !it->second.is_last && lanes & warps[index].live)
                final_stores.erase(it);
    for (auto & [store, it] : final_stores)
        if (it.barrier == no_pc && store > pc && leader.paths[0].arrival.is_aligned) it.barrier = pc;
    EACH_IN(waiting, index) warps[index].stores.clear();
    bool differs = false;
    EACH_IN(waiting, index) differs |= (warps[index].last_barrier = warps[index].paths[0].pc - 1) != pc;
    if (!differs || has_unmatched_barrier) return;
    has_unmatched_barrier = true;
    for (WarpState & warp : warps) warp.unmatched_barrier = warp.last_barrier;
}

// Threads may exit before a barrier. But if those that wait there go on to the same store, the others went
// round it.
void Block::check_store(WarpState & warp, Mask lanes) {
    const u32 pc = warp.pc - 1;
    const auto made =
        std::find_if(warp.stores.begin(), warp.stores.end(), [=](auto it) { return it.first == pc; });
    made == warp.stores.end() ? void(warp.stores.emplace_back(pc, lanes)) : void(made->second |= lanes);
    const auto it = final_stores.find(pc);
    if (it == final_stores.end() || it->second.barrier == no_pc) return;
    if (launch.program.code[pc].is_merged)
        return warp.unchecked(launch.program.code[it->second.barrier],
                              "a way to tell whether threads return before a barrier or go round it");
    fault("barrier", it->second.barrier, no_pc, [&] {
        return warp.describe(first(lanes)) + " waits at a barrier that other threads of the block skip";
    });
}

void Block::check_exit(WarpState & warp, Mask lanes) {
    for (const Path & path : warp.paths)
        for (const auto & [store, storing] : warp.stores)
            if (path.state == Path::meeting && store >= path.pc && storing & lanes & warp.members[first(path.lanes)])
                warp.unchecked(launch.program.code[store],
                               "a way to tell whether lanes that others wait for return early or go round the call");
    Mask seen = 0;
    for (auto it = warp.stores.rbegin(); it != warp.stores.rend(); seen |= it++->second)
        if (it->second & lanes) final_stores[it->first].is_last |= bool(it->second & lanes & ~seen);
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
