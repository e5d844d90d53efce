// Pinned and managed memory, which the host uses too. A page is protected while it has accesses that a
// running thread has not waited for, while any work is unfinished, and while the host has several threads.
// So the host's own loads and stores come to the race checker.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "host_threads.h"
#include "memory.h"

namespace emulator {

class HostPages {
  public:
    HostPages(void * start, size_t size, bool is_ours);
    HostPages(const HostPages &) = delete;
    ~HostPages();

    static void * allocate(size_t size);  // null if there is no room

    // It comes before the access, since a host that polls may see a store at once.
    void note(const Agent &, u64 address, size_t size, bool writes);
    void note_flag(const Event &, u32 lane, u64 address, size_t size);  // a store with system scope

    static void update();        // after the host has learned something, or its threads have changed
    static void close();         // before a thread passes its clock on
    static void check_return();  // at the end of a call of the host's

    // Of at least so many bytes, and at most so many. It gives their unprotected address.
    // An instruction may be shown old values, until `show_new_values`.
    char * access(u64 address, size_t least, size_t most, Manner, u64 instruction = 0);
    static void show_new_values();
    void protect_again(u64 address);

    // Unless the device is using it, a page counts as used by all threads that are awake, until `close`.
    bool open(u64 address, bool writes);

    char * data;  // the same memory at another address, where it is never protected
    const bool is_ours;

  private:
    struct Page {
        enum Use { reads, writes, flags };
        int protection, opened = 0;
        Clock tasks[3];
        Time last_tasks[3] = {};

        int allowed_by_device() const;
    };
    using Pages = std::map<u64, Page>;

    struct Flag {
        struct Store {
            Event event;
            std::shared_ptr<const Agent> owner;
            Mask lanes;
            std::string before;

            bool is_rumoured() const { return known_lanes(rumoured, event, lanes); }
        };
        std::vector<Store> stores;                   // that the host has not seen
        std::map<std::array<u64, 3>, int> readings;  // by each thread, instruction and address
    };

    void add(const Agent &, u64 address, size_t size, Page::Use);
    void protect(Pages::iterator from, Pages::iterator to);
    void protect_range(u64 from, u64 to, int protection);
    void protect_others(int protection);
    bool read_flags(u64 address, size_t size, Manner, u64 instruction);

    const u64 start, size;
    bool was_private = false;
    Pages pending;  // by their addresses
    int others;     // the protection of the rest
    std::map<u64, Flag> flags;
};

inline std::atomic<size_t> protected_allocations = 0;  // it can be read with no lock

// In host_traps.cpp
void install_traps();

}  // namespace emulator
