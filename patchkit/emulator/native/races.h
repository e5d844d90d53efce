// Finds two accesses to one byte that nothing orders, whichever of them happened to run first.
#pragma once

#include <map>

#include "handovers.h"
#include "ordering.h"

namespace emulator {

struct HostThread;

// What has been done to an allocation, or to a block's shared memory.
class Shadow {
  public:
    Shadow(size_t bytes, bool is_shared);
    Shadow(const Shadow &) = delete;
    ~Shadow();

    // Each lane accesses `size` bytes at its address less `base`. `changing` store a new value.
    void access(Ordering &, const Event &, Mask lanes, const u64 * addresses, u64 base, size_t size,
                Mask changing);
    void access(Ordering &, const Event &, u32 lane, size_t offset, size_t size);

    // Of at least so many bytes, and at most so many. True if it races. A stale read learns nothing.
    bool access_by_host(HostThread &, size_t offset, size_t least, size_t most, Manner, bool is_stale);
    u64 key_of(size_t offset) const { return key + offset; }

    void forget();  // all that follows comes after all that was

    bool is_grid_barrier = false;

  private:
    struct Cell;
    struct Page;
    struct Visit;

    struct Deferred {
        Event event;
        Mask lanes;
        size_t size;
        std::array<u64, 32> offsets;

        Deferred(const Event &, Mask, const u64 * addresses, u64 base, size_t size);
    };

    void begin_task(const Agent &);
    void stop_deferring();
    void apply(const Ordering *, const Deferred &, Mask changing);
    void synchronize(Ordering &, const Deferred &, Mask changing);
    void meet(Ordering &, const Deferred &);
    Handovers & handovers_at(size_t offset);
    void check(Cell &, const Visit &, bool changes);
    void record(Cell &, const Visit &);
    Page & page_for(size_t offset, size_t size);

    const u64 key;
    const bool is_shared;
    std::vector<std::unique_ptr<Page>> pages;
    Time floor = 0;  // what is no later is forgotten

    // Until there is a write and another access, nothing can race. Most memory is only read for long spans.
    std::vector<Deferred> deferred;
    std::vector<std::shared_ptr<const Agent>> agents;  // of those
    bool is_deferring = true, has_raced = false;

    std::map<std::pair<size_t, u64>, Knowledge> flags;  // what each passes on, and to whom
    std::map<size_t, std::shared_ptr<Handovers>> handovers;
    u32 phase = 0;    // of a grid's barrier
    Knowledge ended;  // what the phase before passes on
    Time last_task = 0;
    Clock tasks;  // that have touched it
};

// In findings.cpp
void report_race(bool is_shared, const Event & earlier, Mask its_lanes, const Event & later, Mask lanes);
void report_stale_read(const Event & store, const Event & read, const char * message);
void report_unchecked(const Event &, const char * lacking);

// A read by the host of what the device writes for it is in doubt, until the host turns out to poll that
// address.
void doubt(u64 address_key);
void mark_polled(u64 address_key);
bool is_polled(u64 address_key);

}  // namespace emulator
