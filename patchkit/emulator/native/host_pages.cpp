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
bool has_open_pages = false;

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
    : data((char *) at), is_ours(is_ours), start(u64(at)), size(size), others(unprotected) {
    allocations.insert(this);
    if (!is_ours && (start | size) % getpagesize()) return;
    if ((was_private = !(data = second_address(at, size))))
        change_sharing(at, size, MAP_SHARED), data = second_address(at, size);
    if (!data) report::lacks("a way to map pinned memory twice");
}

HostPages::~HostPages() {
    allocations.erase(this), with_pending.erase(this);
    if (u64(data) != start) mprotect((void *) start, size, unprotected), munmap(data, size);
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
        Page & page = pending.try_emplace(at, Page{others}).first->second;
        if (std::exchange(page.last_tasks[use], agent.task) == agent.task) continue;
        if (!task) task = Clock(agent.stream, agent.task);
        page.tasks[use] |= task;
    }
    if (!task) return;
    if (with_pending.insert(this).second) ++protected_allocations, install_traps();
    protect(pending.find(first), pending.lower_bound(end));
}

int HostPages::Page::allowed_by_device() const {
    const Clock written = tasks[writes] | tasks[flags];
    if (is_device_waiting || !all_know(written, true)) return PROT_NONE;
    return all_know(tasks[reads], true) ? unprotected : PROT_READ;
}

void HostPages::protect_range(u64 from, u64 to, int protection) {
    if (from < to && u64(data) != start && mprotect((void *) from, to - from, protection))
        report::lacks("a way to protect the pages of pinned memory");
}

void HostPages::protect_others(int protection) {
    if (std::exchange(others, protection) == protection) return;
    u64 from = start;
    for (const auto & [at, page] : pending) protect_range(from, at, others), from = at + getpagesize();
    protect_range(from, start + size, others);
}

void HostPages::protect(Pages::iterator from, Pages::iterator to) {
    struct {
        u64 start, end;
        int protection;
    } run = {};
    const auto finish_run = [&] { protect_range(run.start, run.end, run.protection); };
    while (from != to) {
        auto & [at, page] = *from;
        const int wanted = page.allowed_by_device() & (others | page.opened);
        if (std::exchange(page.protection, wanted) != wanted) {
            if (at != run.end || wanted != run.protection) finish_run(), run = {at, at, wanted};
            run.end += getpagesize();
        }
        const bool is_over = wanted == others && !is_device_waiting &&
                             std::all_of(page.tasks, page.tasks + 3, [](auto & it) { return all_know(it); });
        if (is_over) flags.erase(flags.lower_bound(at), flags.lower_bound(at + getpagesize()));
        from = is_over ? pending.erase(from) : std::next(from);
    }
    finish_run();
}

void HostPages::update() {
    const int others = is_device_waiting || host_threads().size() > 1 ? PROT_NONE : unprotected;
    if (!others && !allocations.empty())
        install_traps(), with_pending = allocations, protected_allocations = allocations.size();
    for (auto it = with_pending.begin(); it != with_pending.end();) {
        Pages & pending = (*it)->pending;
        for (auto & [at, page] : pending) page.opened = 0;
        (*it)->protect_others(others), (*it)->protect(pending.begin(), pending.end());
        it = pending.empty() && others ? with_pending.erase(it) : std::next(it);
    }
    protected_allocations = with_pending.size(), has_open_pages = false;
}

void HostPages::close() { has_open_pages ? update() : void(); }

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
        if (readings > 2 && flag.stores.end() - unseen > 1)
            report::unchecked("a way to show the host each value that a kernel gives a flag");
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
    if ((pending.empty() && others) || offset >= region.size || !most) return data + offset;
    most = min(most, region.size - offset);
    const bool is_stale = instruction && read_flags(address, most, manner, instruction);
    const auto page = pending.find(page_of(address));
    // One race is enough for a page, and each further access would take two signals.
    if (region.shadow->access_by_host(host_thread(), offset, min(least, most), most, manner, is_stale) &&
        page != pending.end())
        std::fill_n(page->second.tasks, 3, Clock()), protect(page, std::next(page));
    return data + offset;
}

bool HostPages::open(u64 address, bool writes) {
    const u64 at = page_of(address), bytes = min<u64>(getpagesize(), start + size - at);
    const int needed = writes ? unprotected : PROT_READ;
    if (others || is_device_waiting) return false;
    const auto page = pending.try_emplace(at, Page{others}).first;
    if (needed & ~page->second.allowed_by_device()) return false;
    Shadow & shadow = *memory::find(start).shadow;
    const Manner manner = writes ? uncertain | writing : uncertain;
    shadow.access_by_host(host_thread(), at - start, bytes, bytes, manner, true);
    for (HostThread * it : host_threads())
        if (!it->is_asleep && it != &host_thread())
            shadow.access_by_host(*it, at - start, bytes, bytes, manner, true);
    page->second.opened |= needed, protect(page, std::next(page));
    return has_open_pages = true;
}

void HostPages::show_new_values() {
    for (; !hidden.empty(); hidden.pop_back()) {
        const auto & [at, shown, value] = hidden.back();
        if (memcmp(at, shown.data(), shown.size()))
            report::cannot_tell("a way to follow two threads of the host that use one flag at once");
        value.copy(at, value.size());
    }
}

void HostPages::protect_again(u64 address) {
    const auto page = pending.try_emplace(page_of(address)).first;
    page->second.protection = -1, protect(page, std::next(page));
}

}  // namespace emulator
