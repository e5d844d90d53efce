// A block's mbarriers, and the bulk copies that it has started.
#pragma once

#include <deque>
#include <optional>

#include "machine.h"

namespace emulator {

// It is an agent of its own, whose accesses are known only to the threads that have waited for it.
struct BulkCopy {
    struct Row {
        u32 start, size;  // within the box
        char * global;
        u64 address;
    };

    bool is_load;
    u32 warp, lane, pc;
    u32 start, size;        // in the block's shared memory
    u32 address, swizzle;   // a swizzle goes by the address that the kernel knows
    std::vector<Row> rows;  // what of the box is inside the tensor
    u32 group;              // of a store
    std::string data;       // of a store, once it has read it
    Clock has_read, has_written;

    void land(Block &) const;
    void read_shared(const Block &);
    void write_global() const;
};

struct Mbarrier {
    u32 expected, pending, phase;
    s64 bytes;
    bool is_awaited;
    Knowledge arrived, completed;
    std::deque<BulkCopy> in_flight;

    bool complete_if_due();
};

// Null after a fault.
Mbarrier * find_mbarrier(WarpState &, Mask lanes, u64 address);

struct Transfers {
    struct Wait {
        u32 warp, lane, pc;
        u64 address;
    };

    static Transfers & of(Block &);

    void start_turn(Block &);
    void finish(Block &);
    bool report_deadlock(Block &);

    std::map<u64, Mbarrier> mbarriers;  // by address
    std::deque<BulkCopy> stores;        // that have not ended
    std::map<u32, u32> groups;          // how many each thread has committed
    std::vector<Wait> failed_waits;     // in this turn
};

// Reports a fault of the instruction that is running, and ends the block: what follows would be undefined.
void abandon_at(WarpState &, u32 lane, const char * kind, const std::string & deed);

}  // namespace emulator
