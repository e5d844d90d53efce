// A block's mbarriers, and the bulk copies that it has started.
#pragma once

#include <deque>
#include <memory>

#include "machine.h"

namespace emulator {

// It may touch shared memory at any time from its start until a thread has seen it end.
struct BulkCopy {
    struct Row {
        u32 start, size;  // within the box
        char * global;
    };

    bool is_load;
    u32 warp, lane, pc;
    u32 start, size;        // in the block's shared memory
    u32 address, swizzle;   // a swizzle goes by the address that the kernel knows
    std::vector<Row> rows;  // what of the box is inside the tensor
    u32 group;              // of a store
    std::string data;       // of a store, once it has read it

    std::vector<RaceChecker::Event> waits;  // those that saw it end
    Mask knowing[32];                       // for each warp, lanes that are known to come after one of these

    void land(Block &) const;
    void read_shared(const Block &);
    void write_global() const;
    void see_end(const WarpState &, Mask lanes);
    void check(WarpState &, Mask lanes, bool writes);
};

struct Mbarrier {
    // What the threads that arrived had done, by warp, and within each warp by lane.
    struct History {
        RaceChecker::Clock warps;
        std::array<RaceChecker::Clock, 32> lanes;
    };

    u32 expected, pending, phase;
    s64 bytes;
    bool is_awaited;
    History arrived, completed;
    std::deque<std::shared_ptr<BulkCopy>> in_flight;
    std::vector<std::weak_ptr<BulkCopy>> landed, ended;  // in this phase, and in those before

    bool complete_if_due();
};

// Null after a fault.
Mbarrier * find_mbarrier(WarpState &, Mask lanes, u64 address);

struct Transfers {
    static constexpr u32 grain = 16;  // every copy's address and size are multiples of it

    struct Cell {
        std::shared_ptr<BulkCopy> load, store;  // the last to touch it
    };

    struct Wait {
        u32 warp, lane, pc;
        u64 address;
    };

    static Transfers & of(Block &);

    void start_turn(Block &);
    void finish(Block &);
    bool report_deadlock(Block &);

    INLINE void check(WarpState & warp, size_t offset, u32 size, Mask lanes, bool writes) {
        for (size_t index = offset / grain; index * grain < offset + size; ++index) {
            BulkCopy *load = cells[index].load.get(), *store = writes ? cells[index].store.get() : nullptr;
            if (load && lanes & ~load->knowing[warp.index]) load->check(warp, lanes, writes);
            if (store && lanes & ~store->knowing[warp.index]) store->check(warp, lanes, writes);
        }
    }

    std::map<u64, Mbarrier> mbarriers;  // by address
    std::vector<Cell> cells;
    std::vector<std::shared_ptr<BulkCopy>> stores;  // that have not ended
    std::map<u32, u32> groups;                      // how many each thread has committed
    std::vector<Wait> failed_waits;                 // in this turn
};

// Reports a fault of the instruction that is running, and ends the block: what follows would be undefined.
void abandon_at(WarpState &, u32 lane, const char * kind, const std::string & deed);

}  // namespace emulator
