// Finds accesses to shared memory that no barrier orders, whichever of them happened to run first.
#pragma once

#include <array>
#include <vector>

#include "warp.h"

namespace emulator {

class RaceChecker {
  public:
    // For each warp, or each lane: its accesses before this time are known.
    using Clock = std::array<u32, 32>;

    struct Event {
        u32 time;
        Mask lanes;
        u32 pc : 23, warp : 5, is_strong : 1, writes : 1;
        u32 is_collective : 1;  // the warp makes it as one, so it races only with other warps
        u32 is_outdated : 1;  // a read of a value that has changed since
    };

    RaceChecker(size_t bytes, u32 grain, u32 warps);

    Event event(u32 warp, Mask lanes, u32 pc, bool is_strong, bool writes, bool is_collective = false) const {
        return {now, lanes, pc, warp, is_strong, writes, is_collective, false};
    }

    // Each calls `race` with every earlier access that this one races with. Only one lane writes at a time.
    template <class Race> INLINE void read(size_t offset, u32 size, const Event & read, Race race);
    template <class Race>
    INLINE void write(size_t offset, u32 size, const Event & write, bool changes, Race race);

    void start_block() { order_block(), has_fence = false; }
    void order_block() { block_time = ++now; }
    void order_warp(u32 warp) { warps[warp].time = ++now; }
    void order_lanes(u32 warp, Mask lanes);
    void release(u32 warp, Clock & into);
    void acquire(u32 warp, const Clock & from);
    void release_lanes(u32 warp, Mask lanes, Clock & into);
    void acquire_lanes(u32 warp, Mask lanes, const Clock & from);
    bool is_ordered(const Event & earlier, const Event & later) const {
        return !is_recent(earlier) || !conflicts(earlier, later);
    }
    void fence() { has_fence = true; }

  private:
    // Two are enough: an access is ordered after at most one of two that are not ordered themselves.
    struct Latest {
        Event last, other;
    };

    struct Cell {
        Latest writes, reads;
    };

    struct WarpClocks {
        u32 time = 0;  // of its last barrier
        Clock of_warps = {};
        std::array<Clock, 32> of_lanes = {};
    };

    bool is_recent(const Event & event) const { return event.time >= block_time; }
    bool conflicts(const Event & earlier, const Event & later) const;
    void follow(const Event & write, const Event & read);
    INLINE void note(Latest &, const Event &) const;
    template <class Race> INLINE void check(const Latest &, const Event &, Race) const;
    std::vector<Cell> & cells_for(const Event &);

    // Strong accesses never race with each other, so they must not push a plain one out of its cell.
    std::vector<Cell> plain, strong;
    std::vector<WarpClocks> warps;
    u32 shift, now = 1, block_time = 1;  // times only grow, so the next block needs no clean cells
    bool has_fence = false;
};

void RaceChecker::note(Latest & latest, const Event & event) const {
    const Event & last = latest.last;
    const bool is_same_warp = last.warp == event.warp;
    if (is_same_warp && last.time == event.time && last.pc == event.pc && !last.is_outdated) {
        latest.last.lanes |= event.lanes;
        return;
    }
    // Another warp's access stays, since no barrier within this warp can order it.
    const bool has_foreign = is_recent(latest.other) && latest.other.warp != event.warp;
    const bool says_more = last.lanes & ~event.lanes || event.is_collective > last.is_collective;
    if (!is_same_warp || (says_more && !has_foreign)) latest.other = last;
    latest.last = event;
}

template <class Race> void RaceChecker::check(const Latest & latest, const Event & event, Race race) const {
    if (is_recent(latest.last) && conflicts(latest.last, event)) race(latest.last);
    if (is_recent(latest.other) && conflicts(latest.other, event)) race(latest.other);
}

inline std::vector<RaceChecker::Cell> & RaceChecker::cells_for(const Event & event) {
    if (event.is_strong && strong.empty()) strong.resize(plain.size());
    return event.is_strong ? strong : plain;
}

template <class Race> void RaceChecker::read(size_t offset, u32 size, const Event & read, Race race) {
    std::vector<Cell> & own = cells_for(read);
    for (size_t index = offset >> shift; index < (offset + size) >> shift; ++index) {
        // Two plain writes in a cell stored one value, so a reader need know of only one.
        const Latest & writes = plain[index].writes;
        if (is_recent(writes.last) && conflicts(writes.last, read) &&
            (!is_recent(writes.other) || conflicts(writes.other, read)))
            race(writes.last);
        if (!strong.empty()) {
            const Latest & atomics = strong[index].writes;
            if (read.is_strong && is_recent(atomics.last)) follow(atomics.last, read);
            check(atomics, read, race);
        }
        note(own[index].reads, read);
    }
}

template <class Race>
void RaceChecker::write(size_t offset, u32 size, const Event & write, bool changes, Race race) {
    std::vector<Cell> & own = cells_for(write);
    for (size_t index = offset >> shift; index < (offset + size) >> shift; ++index) {
        Cell & cell = plain[index];
        // Threads that store one value are a common idiom, and only a reader of the old value could tell.
        const bool is_repeat = !changes && !write.is_strong && is_recent(cell.writes.last);
        if (!is_repeat) check(cell.writes, write, race);
        check(cell.reads, write, [&](const Event & read) {
            if (!is_repeat || read.is_outdated) race(read);
        });
        if (!strong.empty())
            check(strong[index].writes, write, race), check(strong[index].reads, write, race);
        if (is_repeat || write.is_strong) {
            note(own[index].writes, write);
        } else {
            cell.writes = {write, {}};
            cell.reads.last.is_outdated = cell.reads.other.is_outdated = true;
        }
    }
    now += write.is_strong;  // what its thread does next is not published by this flag
}

}  // namespace emulator
