// Which accesses happen before which. Barriers, flags, streams and events all do one thing: join clocks.
//
// A clock's key stands for a stream, a block, a warp, a lane, or the strong writes to one address.
#pragma once

#include <array>
#include <vector>

#include "clock.h"
#include "warp.h"

namespace emulator {

struct Program;

// What any thread of the host or any host function knows, and so may have told the others unseen.
inline Clock & rumoured = *new Clock;
inline bool is_device_waiting = false;  // some work is unfinished, and may go on at any time
inline bool is_reversed = false;        // in a fork, where the last block, warp and lane come first

inline u32 next_lane(Mask lanes) { return is_reversed ? 31 - leading_zeros(lanes) : first(lanes); }

// Each leaves room for the keys of a block's warps and lanes.
inline u64 new_key() {
    static u64 last = 0;
    return last += 1 << 11;
}

// One piece of a stream's work, such as a launch or a copy.
struct Task {
    u64 stream = 0;  // its key
    Time started = 0;
    Clock known;      // at its start
    Clock awaited;    // after griddepcontrol.wait, which is more only if it starts early
    Clock passed_on;  // what the next task knows if that one starts early
    Clock rumoured;   // when it was submitted
};

// Whoever makes accesses: a block, a bulk copy, or a call such as cudaMemcpy.
struct Agent : std::enable_shared_from_this<Agent> {
    Agent(const Task & task, const char * name)
        : stream(task.stream), task(task.started), name(name), rumoured(task.rumoured) {}

    u64 key = new_key(), stream;
    Time task;
    const char * name;  // null for a block
    Clock rumoured;
    const Program * program = nullptr;
    std::array<u32, 3> ctaid = {}, ntid = {};
    Time last_release = 0;  // others can learn of its later accesses only by waiting for its task
    u32 arrivals = 0;  // at the barrier of its grid
    Time last_access[2] = {};  // to global and to shared memory, but for flags
    bool has_ended = false, has_system_fence = false;
};

// An access by some lanes of one warp.
struct Event {
    const Agent * agent;
    Time time;
    u32 pc;
    u32 warp : 8;
    Manner manner : 24;
};

// Those of its lanes whose access the clock covers. `own` is the agent that has the clock.
Mask known_lanes(const Clock &, const Event &, Mask its_lanes, u64 address_key = 0,
                 const Agent * own = nullptr);

struct Knowledge {
    Clock known;
    Clock in_block, in_device;  // the parts that a fence has made visible, and that a flag can so pass on
    Clock in_proxy[2];          // and those that bulk copies may read, of global and of shared memory

    Knowledge & operator|=(const Knowledge &);
};

// What the threads of one agent know.
class Ordering {
  public:
    explicit Ordering(u32 warps = 1) : warps(warps) {}
    void start(const Task &, const std::shared_ptr<Agent> &);

    Event event(u32 warp, u32 pc, Manner manner) const { return {agent.get(), ++now, pc, u16(warp), manner}; }

    // Those of `lanes` that do not know the earlier access of all `its_lanes`, or with `any`, of one of them.
    Mask unaware(const Event & earlier, Mask its_lanes, u64 address_key, const Event & later, Mask lanes,
                 bool any = false) const;
    bool is_known_to_all(const Event &) const;

    Knowledge release(u32 warp, Mask lanes) const;
    void acquire(u32 warp, Mask lanes, const Knowledge &);
    void sync_warp(u32 warp, Mask lanes);
    void sync_block();

    void fence(u32 warp, Mask lanes, bool is_in_block);
    void fence_proxy(u32 warp, Mask lanes, bool is_shared);
    bool is_in_proxy(const Event & earlier, Mask its_lanes, u32 warp, u32 lane, bool is_shared) const;
    std::array<Knowledge, 2> published(u32 warp, u32 lane,
                                       Manner);  // by a strong write: to the block, and to all

    std::shared_ptr<Agent> agent;

  private:
    // What all threads of a group know, and when they last met.
    struct Group : Knowledge {
        Time met = 0;
    };

    // A lane knows what its block knows, what its warp knows, and what is in `lanes`.
    struct WarpGroup : Group {
        Mask apart = 0;  // the lanes that have something there
        std::array<Knowledge, 32> lanes;

        void gather();
    };

    Knowledge common_to(u32 warp) const;

    Clock at_start;
    Group block;
    std::vector<WarpGroup> warps;
};

}  // namespace emulator
