// Finds accesses to shared memory that no barrier orders, whichever of them happened to run first.
#pragma once

#include <array>
#include <vector>

#include "warp.h"

namespace emulator {

class RaceChecker {
  public:
    using Clock =
        std::array<u32, 32>;  // for each warp, or each lane: its accesses before this time are known

    struct Event {
        u32 time;
        Mask lanes;
        u32 pc : 25, warp : 5, is_strong : 1, writes : 1;
    };

    RaceChecker(size_t bytes, u32 grain, u32 warps);

    Event event(u32 warp, Mask lanes, u32 pc, bool is_strong, bool writes) const {
        return {now, lanes, pc, warp, is_strong, writes};
    }

    // Each calls `race` with every earlier access that this one races with. Only one lane writes at a time.
    template <class Race> INLINE void read(size_t offset, u32 size, const Event & read, Race race);
    template <class Race>
    INLINE void write(size_t offset, u32 size, const Event & write, bool changes, Race race);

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
    // Two reads are enough: a write is ordered after at most one of two that are not ordered themselves.
    struct Cell {
        Event write, read, other_read;
    };

    struct WarpClocks {
        u32 time = 0;  // of its last barrier
        Clock of_warps = {};
        std::array<Clock, 32> of_lanes = {};
    };

    bool is_recent(const Event & event) const { return event.time >= block_time; }
    bool conflicts(const Event & earlier, const Event & later) const;
    void follow(const Event & write, const Event & read);

    std::vector<Cell> cells;
    std::vector<WarpClocks> warps;
    u32 shift, now = 1, block_time = 1;  // times only grow, so the next block needs no clean cells
    bool has_fence = false;
};

template <class Race> void RaceChecker::read(size_t offset, u32 size, const Event & read, Race race) {
    for (Cell *cell = &cells[offset >> shift], *end = cell + (size >> shift); cell < end; ++cell) {
        if (is_recent(cell->write)) {
            if (conflicts(cell->write, read)) race(cell->write);
            if (cell->write.is_strong && read.is_strong) follow(cell->write, read);
        }
        const Event & last = cell->read;
        const bool is_same_warp = last.warp == read.warp;
        if (is_same_warp && last.time == read.time && last.pc == read.pc) {
            cell->read.lanes |= read.lanes;
            continue;
        }
        // Another warp's read stays, since no barrier within this warp can order it.
        const bool has_foreign = is_recent(cell->other_read) && cell->other_read.warp != read.warp;
        if (!is_same_warp || (last.lanes & ~read.lanes && !has_foreign)) cell->other_read = last;
        cell->read = read;
    }
}

template <class Race>
void RaceChecker::write(size_t offset, u32 size, const Event & write, bool changes, Race race) {
    for (Cell *cell = &cells[offset >> shift], *end = cell + (size >> shift); cell < end; ++cell) {
        if (is_recent(cell->write) && conflicts(cell->write, write)) {
            // Threads that store one value are a common idiom, and nobody can tell which came first.
            if (!changes) {
                const Mask others = cell->write.warp == write.warp ? cell->write.lanes : 0;
                cell->write = write, cell->write.lanes |= others;
                continue;
            }
            race(cell->write);
        }
        if (is_recent(cell->read) && conflicts(cell->read, write)) race(cell->read);
        if (is_recent(cell->other_read) && conflicts(cell->other_read, write)) race(cell->other_read);
        cell->write = write;
    }
}

}  // namespace emulator
