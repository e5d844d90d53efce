// A flag or a lock orders threads as they happen to come, which can hide a race. A launch also runs in reverse
// order. This finds the flags for which those two orders are not enough.
#pragma once

#include <map>

#include "ordering.h"

namespace emulator {

// Those through one address. A thread publishes what it knows there, and another takes it.
class Handovers : public std::enable_shared_from_this<Handovers> {
  public:
    void read(const Event &, u32 lane);  // whether or not there is anything to take
    void publish(const Ordering &, const Event &, u32 lane);
    void take(const Ordering &, const Event &, u32 lane, bool changes);

    bool is_flag() const { return publisher || by_host || !readers.empty(); }
    void publish_by_host() { ++by_host; }
    void take_from_host(const Event &);

    // When a launch ends. A fork that runs it in reverse shares what it has learned.
    enum class Run { reversed, second, only };
    static void check(Time task, Run);

  private:
    struct Taker {
        std::shared_ptr<const Agent> agent;
        Event first;
        u32 seen;  // of the others' publications
        bool may_wait;
    };

    u32 by_others(u64 thread) const { return total - (published.count(thread) ? published.at(thread) : 0); }
    bool is_of_other_launch(const Ordering &) const;
    bool knows_all(const Ordering &, const Event &, u32 lane) const;

    std::shared_ptr<const Agent> publisher;
    Event last = {};  // its publication
    u32 last_lane = 0;
    bool has_two_launches = false, is_ordered = true;  // the publications, by something else such as a barrier
    bool is_lock = false;  // a thread has read it, used other memory, and then published
    u32 total = 0, by_host = 0;
    std::map<u64, u32> published;  // by each thread of the last publisher's launch
    std::map<u64, Taker> takers;
    std::map<u64, Time> readers;       // when each first read it
    std::map<u32, u64> reading_since;  // each instruction since the last publication, and its thread
};

}  // namespace emulator
