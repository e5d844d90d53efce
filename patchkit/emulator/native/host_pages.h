// Pinned and managed memory, which the host uses too. A page is protected while it has accesses that the
// host has not waited for, so that the host's own loads and stores come to the race checker.
#pragma once

#include <atomic>
#include <map>

#include "memory.h"
#include "ordering.h"

namespace emulator {

class HostPages {
  public:
    HostPages(void * start, size_t size, bool is_ours);
    HostPages(const HostPages &) = delete;
    ~HostPages();

    static void * allocate(size_t size);  // null if there is no room

    // It comes before the access, since a host that polls may see a store at once.
    void note(const Agent &, u64 address, size_t size, bool writes);

    static void update();        // after the host has learned something
    static void check_return();  // at the end of a call of the host's

    // Of at least so many bytes, and at most so many. It gives their unprotected address.
    char * access(u64 address, size_t least, size_t most, bool writes);
    void protect_again(u64 address);

    char * data;  // the same memory at another address, where it is never protected

  private:
    struct Page {
        Clock reads, writes;
        Time last_tasks[2] = {};  // that read it, and that wrote it
        int protection;
    };
    using Pages = std::map<u64, Page>;

    void protect(Pages::iterator from, Pages::iterator to);

    const u64 start, size;
    const bool is_ours;
    bool was_private = false;
    Pages pending;  // by their addresses
};

inline thread_local bool is_in_host_function = false;

inline std::atomic<size_t> protected_allocations = 0;  // it can be read with no lock

// In host_traps.cpp
void install_traps();

}  // namespace emulator
