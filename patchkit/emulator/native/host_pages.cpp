#include "host_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "races.h"
#include "report.h"

namespace emulator {
namespace {

constexpr int unprotected = PROT_READ | PROT_WRITE;

constexpr size_t most_stores = 1 << 8;  // to one flag, whose values are kept

auto &allocations = *new std::set<HostPages *>, &with_pending = *new std::set<HostPages *>;

// For the instruction that is being stepped.
struct Hidden {
    char * at;
    std::string shown, value;
};
auto & hidden = *new std::vector<Hidden>;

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
    allocations.insert(this);
    if (!is_ours && (start | size) % getpagesize()) return;
    if ((was_private = !(data = second_address(at, size))))
        change_sharing(at, size, MAP_SHARED), data = second_address(at, size);
    if (!data) report::lacks("a way to map pinned memory twice");
    if (is_device_waiting) update();
}

HostPages::~HostPages() {
    allocations.erase(this), with_pending.erase(this);
    if (u64(data) != start) munmap(data, size);
    if (is_ours) munmap((void *) start, size);
    if (was_private) change_sharing((void *) start, size, MAP_PRIVATE);
}

void HostPages::note(const Agent & agent, u64 address, size_t bytes, bool writes) {
    add(agent, address, bytes, writes ? Page::writes : Page::reads);
}

void HostPages::note_flag(const Event & event, u32 lane, u64 address, size_t bytes) {
    add(*event.agent, address, bytes, Page::flags);
    Flag & flag = flags[address];
    if (!flag.stores.empty() && flag.stores.back().is_rumoured()) flag = {};
    if (flag.stores.size() == most_stores)
        flag.stores.erase(flag.stores.begin(), flag.stores.end() - most_stores / 2);
    flag.stores.push_back(
        {event, event.agent->shared_from_this(), bit.of[lane], {data + (address - start), bytes}});
}

void HostPages::add(const Agent & agent, u64 address, size_t bytes, Page::Use use) {
    const u64 first = page_of(address), end = address + bytes;
    Clock task;
    for (u64 at = first; at < end; at += getpagesize()) {
        Page & page = pending.try_emplace(at, Page{{}, {}, unprotected}).first->second;
        if (std::exchange(page.last_tasks[use], agent.task) == agent.task) continue;
        if (!task) task = Clock(agent.stream, agent.task);
        page.tasks[use] |= task;
    }
    if (!task) return;
    if (has_started_thread) report::shared_with_threads();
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
    while (from != to) {
        auto & [at, page] = *from;
        const Clock written = page.tasks[Page::writes] | page.tasks[Page::flags],
                    used = written | page.tasks[Page::reads];
        const int wanted = is_device_waiting || !all_know(written, true) ? PROT_NONE
                           : all_know(used, true)                        ? unprotected
                                                                         : PROT_READ;
        if (std::exchange(page.protection, wanted) != wanted) {
            if (at != run.end || wanted != run.protection) finish_run(), run = {at, at, wanted};
            run.end += getpagesize();
        }
        const bool is_over = wanted == unprotected && all_know(used);
        if (is_over) flags.erase(flags.lower_bound(at), flags.lower_bound(at + getpagesize()));
        from = is_over ? pending.erase(from) : std::next(from);
    }
    finish_run();
}

void HostPages::update() {
    for (auto it = allocations.begin(); is_device_waiting && it != allocations.end(); ++it) {
        with_pending.insert(*it), install_traps();
        for (u64 at = page_of((*it)->start); at < (*it)->start + (*it)->size; at += getpagesize())
            (*it)->pending.try_emplace(at, Page{{}, {}, unprotected});
    }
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

// The device has run ahead, so a loop that polls would end at once, and look like one careless read. Each
// instruction reads the old value twice, as it might beside a GPU. True if this one does.
bool HostPages::read_flags(u64 address, size_t bytes, Manner manner, u64 instruction) {
    const Shadow & shadow = *memory::find(start).shadow;
    bool is_stale = false, has_seen = false;
    for (auto it = flags.lower_bound(address - widest_access);
         it != flags.end() && it->first < address + bytes;) {
        auto & [at, flag] = *it;
        const auto unseen =
            std::find_if(flag.stores.rbegin(), flag.stores.rend(), std::mem_fn(&Flag::Store::is_rumoured))
                .base();
        if (unseen == flag.stores.end() || at + unseen->before.size() <= address) {
            ++it;
            continue;
        }
        const int readings =
            manner & writing ? 0 : ++flag.readings[{host_thread().key, instruction, address}];
        if (readings > 1 || manner & updating)
            mark_polled(shadow.key_of(at - start)), mark_polled(shadow.key_of(address - start));
        if (!readings || readings > 2) {
            it = flags.erase(it), has_seen = true;
            continue;
        }
        char * value = data + (at - start);
        hidden.push_back({value, unseen->before, {value, unseen->before.size()}});
        unseen->before.copy(value, unseen->before.size()), is_stale = true, ++it;
    }
    const auto page = pending.find(page_of(address));
    if (has_seen && page != pending.end() &&
        flags.lower_bound(page->first) == flags.lower_bound(page->first + getpagesize()))
        page->second.tasks[Page::flags] = {}, page->second.last_tasks[Page::flags] = 0;
    return is_stale;
}

char * HostPages::access(u64 address, size_t least, size_t most, Manner manner, u64 instruction) {
    const Region region = memory::find(start);
    const u64 offset = address - start;
    if (pending.empty() || offset >= region.size || !most) return data + offset;
    most = min(most, region.size - offset);
    const bool is_stale = instruction && read_flags(address, most, manner, instruction);
    const auto page = pending.find(page_of(address));
    // One race is enough for a page, and each further access would take two signals.
    if (region.shadow->access_by_host(offset, min(least, most), most, manner, is_stale) &&
        page != pending.end())
        std::fill_n(page->second.tasks, 3, Clock()), protect(page, std::next(page));
    return data + offset;
}

void HostPages::protect_again(u64 address) {
    for (; !hidden.empty(); hidden.pop_back()) {
        const auto & [at, shown, value] = hidden.back();
        if (memcmp(at, shown.data(), shown.size()))
            report::cannot_tell("a way to follow two threads of the host that use one flag at once");
        value.copy(at, value.size());
    }
    const auto page = pending.find(page_of(address));
    if (page != pending.end()) page->second.protection = unprotected, protect(page, std::next(page));
}

}  // namespace emulator
