#include "host_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <set>
#include <utility>

#include "races.h"
#include "report.h"

namespace emulator {
namespace {

constexpr int unprotected = PROT_READ | PROT_WRITE;

auto & with_pending = *new std::set<HostPages *>;

u64 page_of(u64 address) { return address - address % getpagesize(); }

char * map(size_t size, int sharing) {
    void * data = mmap(nullptr, size, unprotected, sharing | MAP_ANONYMOUS, -1, 0);
    return data == MAP_FAILED ? nullptr : (char *) data;
}

// Only a shared mapping can have a second address.
char * second_address(void * start, size_t size) {
    void * data = mremap(start, 0, size, MREMAP_MAYMOVE);
    return data == MAP_FAILED ? nullptr : (char *) data;
}

void change_sharing(void * start, size_t size, int sharing) {
    char * copy = map(size, sharing);
    if (!copy || mremap(memcpy(copy, start, size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
        report::lacks("room for registered memory");
}

}  // namespace

void * HostPages::allocate(size_t size) { return map(size, MAP_SHARED); }

// Pages that hold other data too cannot be protected: the stack, or this checker's own heap, may be there.
HostPages::HostPages(void * at, size_t size, bool is_ours)
    : data((char *) at), start(u64(at)), size(size), is_ours(is_ours) {
    if (!is_ours && (start | size) % getpagesize()) return;
    if ((was_private = !(data = second_address(at, size))))
        change_sharing(at, size, MAP_SHARED), data = second_address(at, size);
    if (!data) report::lacks("a way to map pinned memory twice");
}

HostPages::~HostPages() {
    with_pending.erase(this);
    if (u64(data) != start) munmap(data, size);
    if (is_ours) munmap((void *) start, size);
    if (was_private) change_sharing((void *) start, size, MAP_PRIVATE);
}

void HostPages::note(const Agent & agent, u64 address, size_t bytes, bool writes) {
    const u64 first = page_of(address), end = address + bytes;
    Clock task;
    for (u64 at = first; at < end; at += getpagesize()) {
        Page & page = pending.try_emplace(at, Page{{}, {}, {}, unprotected}).first->second;
        if (std::exchange(page.last_tasks[writes], agent.task) == agent.task) continue;
        if (!task) task = Clock(agent.stream, agent.task);
        (writes ? page.writes : page.reads) |= task;
    }
    if (!task) return;
    if (with_pending.insert(this).second) ++protected_allocations, install_traps();
    protect(pending.find(first), pending.lower_bound(end));
}

void HostPages::protect(Pages::iterator from, Pages::iterator to) {
    struct {
        u64 start, end;
        int protection;
    } run = {};
    const auto finish_run = [&] {
        if (run.end && u64(data) != start &&
            mprotect((void *) run.start, run.end - run.start, run.protection))
            report::lacks("a way to protect the pages of pinned memory");
    };
    const Clock known = host_clock | host_function_clock;
    while (from != to) {
        auto & [at, page] = *from;
        const int wanted = !known.covers(page.writes) ? PROT_NONE
                           : known.covers(page.reads) ? unprotected
                                                      : PROT_READ;
        if (std::exchange(page.protection, wanted) != wanted) {
            if (at != run.end || wanted != run.protection) finish_run(), run = {at, at, wanted};
            run.end += getpagesize();
        }
        from = wanted == unprotected && !host_function_clock ? pending.erase(from) : std::next(from);
    }
    finish_run();
}

void HostPages::update() {
    for (auto it = with_pending.begin(); it != with_pending.end();) {
        (*it)->protect((*it)->pending.begin(), (*it)->pending.end());
        it = (*it)->pending.empty() ? with_pending.erase(it) : std::next(it);
    }
    protected_allocations = with_pending.size();
}

void HostPages::check_return() {
    for (const HostPages * it : with_pending)
        if (u64(it->data) == it->start)
            report::cannot_tell(
                "a way to find the host's races on registered memory that is not whole pages");
}

char * HostPages::access(u64 address, size_t least, size_t most, bool writes) {
    const Region region = memory::find(start);
    const u64 offset = address - start;
    const size_t inside = offset < region.size ? min(most, region.size - offset) : 0;
    const auto page = pending.find(page_of(address));
    // One race is enough for a page, and each further access would take two signals.
    if (!pending.empty() && region.shadow->races_with_host(offset, least, inside, writes) &&
        page != pending.end())
        page->second.reads = page->second.writes = {}, protect(page, std::next(page));
    return data + offset;
}

void HostPages::protect_again(u64 address) {
    const auto page = pending.find(page_of(address));
    if (page != pending.end()) page->second.protection = unprotected, protect(page, std::next(page));
}

}  // namespace emulator
