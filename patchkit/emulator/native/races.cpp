// A cell keeps each access to it until another stands for it: whatever races with the one races with the
// other.
#include "races.h"

#include <algorithm>

#include "host_threads.h"
#include "program.h"
#include "records.h"

namespace emulator {
namespace {

constexpr u32 page_bits = 12, page_size = 1 << page_bits;
constexpr size_t most_deferred = 1 << 12;
constexpr u64 to_device = 0, to_host = 1, from_host = 2;  // no block has these keys

constexpr const char * if_meant = "a way to tell whether a race on volatile memory is meant";
constexpr const char * if_reset = "a way to try each order of an atomic store and the atomics that it may undo";

constexpr const char * stale_load =
    "a launch writes memory that it then loads as read-only, which may give the old value";
constexpr const char * unfenced_copy[] = {
    "a thread writes global memory that a bulk copy reads, with no fence.proxy.async between",
    "a thread writes shared memory that a bulk copy reads, with no fence.proxy.async between"};

constexpr Manner any_volatile = is_volatile | flag_or_data;

// Two of these never race, so neither has to look through the others.
bool is_atomic(Manner manner) { return (manner & (strong | any_volatile | block_scope)) == strong; }

bool is_store(Manner manner) { return manner & writing && (!(manner & strong) || manner & is_volatile); }

enum class Conflict { none, maybe_meant, reset, race };

// What they are if nothing orders them.
Conflict conflict(const Event & a, const Event & b) {
    const Manner either = a.manner | b.manner;
    if (!(either & writing)) return Conflict::none;
    // `volatile` makes nothing atomic. It serves for a flag, and old code uses it between the lanes of a warp.
    const bool may_be_meant = either & tested || (a.agent == b.agent && a.warp == b.warp);
    const Conflict if_volatile = may_be_meant ? Conflict::maybe_meant : Conflict::race;
    if (either & by_host) {
        // A plain store of the host's may be an atomic one, so only `volatile` data is known to race with it.
        const Manner host = a.manner & by_host ? a.manner : b.manner, other = a.manner ^ b.manner ^ host;
        if (!(other & system_scope)) return other & by_host ? Conflict::none : Conflict::race;
        return other & any_volatile && (host & (writing | updating)) == writing ? if_volatile : Conflict::none;
    }
    if (!(a.manner & b.manner & strong) || (either & block_scope && a.agent != b.agent)) return Conflict::race;
    if (has(either, overwriting | accumulating)) return Conflict::reset;
    return either & any_volatile && !(either & awaited) ? if_volatile : Conflict::none;
}

bool is_flag_for(const Event & read, const Event & write) {
    return (read.manner & (by_host | writing)) == by_host && has(write.manner, system_scope | writing);
}

// Others can learn of it only together with all else that its task did.
bool is_private(const Event & event) {
    return event.agent->has_ended && event.agent->last_release < event.time;
}

bool are_alike(const Event & a, const Event & b) {
    return a.manner == b.manner && a.agent->task == b.agent->task;
}

u64 new_address_key() {
    static u64 last = 0;
    return u64(1) << 63 | ++last << window_bits;
}

}  // namespace

struct Shadow::Cell {
    Records writes, reads, atomics;
};

// Its cells are as large as the accesses to it allow.
struct Shadow::Page {
    u32 shift;
    std::vector<Cell> cells = std::vector<Cell>(page_size >> shift);

    ~Page() {
        for (Cell & cell : cells)
            for (Records * records : {&cell.writes, &cell.reads, &cell.atomics})
                while (*records) records->pop();
    }

    std::unique_ptr<Page> split(u32 finer) {
        std::unique_ptr<Page> page(new Page{finer});
        std::vector<Record> all;
        for (size_t index = 0; index < page->cells.size(); ++index)
            for (const auto list : {&Cell::writes, &Cell::reads, &Cell::atomics}) {
                (cells[index >> (shift - finer)].*list).edit([&](Record & it, const Event &) {
                    return all.push_back(it), true;
                });
                for (; !all.empty(); all.pop_back()) (page->cells[index].*list).push(all.back());
            }
        return page;
    }
};

// The lanes of an event that go to one address.
struct Shadow::Visit {
    const Ordering * by;  // null if it was deferred: what its threads knew then is lost
    const Event & event;
    u32 held;
    Mask lanes;
    u64 key;

    Mask unaware_of(const Event & earlier, Record its, bool any = false) const {
        return by->unaware(earlier, its.lanes, key, event, lanes, any);
    }
};

Shadow::Deferred::Deferred(const Event & event, Mask lanes, const u64 * addresses, u64 base, size_t size)
    : event(event), lanes(lanes), size(size) {
    EACH_LANE(lane) offsets[lane] = addresses[lane] - base;
}

Shadow::Shadow(size_t bytes, bool is_shared)
    : key(new_address_key()), is_shared(is_shared), pages(bytes / page_size + 1) {}

Shadow::~Shadow() = default;

void Shadow::forget() {
    floor = now, deferred.clear(), agents.clear(), is_deferring = true, flags.clear(), tasks = {};
    handovers.clear();
}

void Shadow::begin_task(const Agent & agent) {
    if (!is_device_waiting && all_know(tasks)) forget(), floor = agent.task;
    last_task = agent.task, tasks |= Clock(agent.stream, agent.task);
}

void Shadow::stop_deferring() {
    for (const Deferred & earlier : deferred) apply(nullptr, earlier, all_lanes);
    deferred.clear(), agents.clear(), is_deferring = false;
}

// The host's stores are seen in their order, so each can be a flag for all that its thread has done.
bool Shadow::access_by_host(HostThread & thread, size_t offset, size_t least, size_t most, Manner manner,
                            bool is_stale) {
    static Ordering & host = *new Ordering;
    const Task task = {thread.key, ++now, thread.known, {}, {}, rumoured};
    host.start(task, std::make_shared<Agent>(task, "the host"));
    manner |= by_host | strong | is_volatile, has_raced = false;
    access(host, host.event(0, 0, manner), 0, offset, least);
    if (most > least) access(host, host.event(0, 0, manner | uncertain), 0, offset + least, most - least);
    hear(Clock(thread.key, now), thread);
    if (is_stale) return has_raced;
    if (is_polled(key_of(offset))) hear(Clock(key_of(offset), now));
    for (auto flag = flags.lower_bound({offset, 0}); flag != flags.lower_bound({offset + least, 0}); ++flag)
        if (flag->first.second == to_host) hear(flag->second.known);
    if (manner & writing && (is_device_waiting || host_threads().size() > 1))
        flags[{offset, from_host}] |= {thread.known};
    if (manner & writing && is_device_waiting) handovers_at(offset).publish_by_host();
    return has_raced;
}

void Shadow::access(Ordering & by, const Event & event, u32 lane, size_t offset, size_t size) {
    u64 offsets[32] = {};
    offsets[lane] = offset;
    access(by, event, bit.of[lane], offsets, 0, size, all_lanes);
}

void Shadow::access(Ordering & by, const Event & event, Mask lanes, const u64 * addresses, u64 base,
                    size_t size, Mask changing) {
    if (!is_shared && last_task != event.agent->task) begin_task(*event.agent);
    if (!(event.manner & strong)) by.agent->last_access[is_shared] = event.time;
    if (is_deferring) {
        const bool is_harmless = deferred.empty() ? !(event.manner & writing) || count(lanes) == 1
                                                  : !((event.manner | deferred[0].event.manner) & writing);
        if (is_harmless && !(event.manner & strong) && deferred.size() < most_deferred) {
            if (agents.empty() || agents.back().get() != event.agent)
                agents.push_back(event.agent->shared_from_this());
            return void(deferred.emplace_back(event, lanes, addresses, base, size));
        }
        stop_deferring();
    }
    const Deferred access(event, lanes, addresses, base, size);
    if (event.manner & strong || (event.manner & writing && !flags.empty()))
        synchronize(by, access, changing);
    apply(&by, access, changing);
    // To see a flag's value is to come after the writes that made it, even with no fence.
    if (event.manner & acquiring && !(event.manner & is_volatile))
        EACH_IN(lanes, lane) by.acquire(event.warp, bit.of[lane], {Clock(key_of(access.offsets[lane]), now)});
}

Handovers & Shadow::handovers_at(size_t offset) {
    std::shared_ptr<Handovers> & it = handovers[offset];
    return it ? *it : *(it = std::make_shared<Handovers>());
}

// A block that wakes late must not learn what another has done since, and brought to the next barrier.
void Shadow::meet(Ordering & by, const Deferred & access) {
    const Event & event = access.event;
    Knowledge & current = flags[{0, to_device}];
    if (!(event.manner & writing))
        return by.acquire(event.warp, access.lanes, by.agent->arrivals < phase ? ended : current);
    if (++by.agent->arrivals > phase) phase = by.agent->arrivals, ended = current;
    current |= by.published(event.warp, first(access.lanes), event.manner)[1];
}

// A strong read learns what the writes before it published. It needs no fence, as in CUDA's own examples.
void Shadow::synchronize(Ordering & by, const Deferred & access, Mask changing) {
    if (is_grid_barrier) return meet(by, access);
    const Manner manner = access.event.manner;
    for (Mask rest = access.lanes, lane; rest; rest &= ~bit.of[lane]) {
        lane = next_lane(rest);
        const size_t offset = access.offsets[lane];
        const auto flag = [&](u64 readers) {
            const auto found = flags.find({offset, readers});
            return found == flags.end() ? nullptr : &found->second;
        };
        if (manner & is_volatile || !handovers.count(offset) || !handovers[offset]->is_flag())
            by.agent->last_access[is_shared] = access.event.time;
        if (manner & acquiring && by.agent->program && by.agent->program->has_fences)
            handovers_at(offset).read(access.event, lane);
        if (manner & acquiring && !flags.empty()) {
            const bool sees_host = (manner & (system_scope | is_volatile)) == system_scope;
            const Knowledge * seen[] = {flag(by.agent->key), manner & block_scope ? nullptr : flag(to_device),
                                        sees_host ? flag(from_host) : nullptr};
            if (seen[0] || seen[1])
                handovers_at(offset).take(by, access.event, lane, changing & bit.of[lane]);
            if (seen[2]) handovers_at(offset).take_from_host(access.event);
            for (const Knowledge * it : seen)
                if (it) by.acquire(access.event.warp, bit.of[lane], *it);
        }
        if (manner & writing && !(manner & (updating | uncertain)))
            flags.erase(flags.lower_bound({offset, 0}), flags.lower_bound({offset + access.size, 0}));
        if (!has(manner, writing | strong) || manner & by_host) continue;
        const auto [near, far] = by.published(access.event.warp, lane, manner);
        if (near.known || far.known) handovers_at(offset).publish(by, access.event, lane);
        if (near.known) flags[{offset, by.agent->key}] |= near;
        if (far.known) flags[{offset, to_device}] |= far;
        if (by.agent->has_system_fence || has(manner, releasing | system_scope))
            flags[{offset, to_host}] |= far;
    }
}

INLINE Shadow::Page & Shadow::page_for(size_t offset, size_t size) {
    std::unique_ptr<Page> & page = pages[offset >> page_bits];
    const u32 shift = first(offset | size | page_size);
    if (!page) page.reset(new Page{shift});
    if (shift < page->shift) page = page->split(shift);
    return *page;
}

// Threads that store one value are a common idiom. Such stores do not race with each other, nor with a reader
// that knows one of them.
INLINE void Shadow::check(Cell & cell, const Visit & visit, bool changes) {
    const Event & event = visit.event;
    const bool stores = is_store(event.manner), writes = event.manner & writing;
    const auto is_current = [&](Record record, const Event & it) {
        return !record.is_outdated && it.agent->task == event.agent->task;
    };
    Mask excused = 0;
    if (!writes || (stores && !changes))
        cell.writes.edit([&](Record & record, const Event & it) {
            if (is_current(record, it) && is_store(it.manner))
                excused |= writes ? visit.by->is_known_to_all(it) ? 0 : visit.lanes
                                  : visit.lanes & ~visit.unaware_of(it, record, true);
            return excused != visit.lanes;
        });
    const auto look_through = [&](Records & records) {
        records.edit([&](Record & record, const Event & it) {
            const bool has_that_value =
                is_current(record, it) && (is_store(it.manner) || !(it.manner & writing));
            const Mask unaware = visit.unaware_of(it, record),
                       racing = unaware & ~(has_that_value ? excused : 0);
            const Conflict found = racing ? conflict(it, event) : Conflict::none;
            const bool races = found == Conflict::race;
            if (found == Conflict::maybe_meant) report_unchecked(it.manner & tested ? it : event, if_meant);
            if (found == Conflict::reset) report_unchecked(it.manner & overwriting ? it : event, if_reset);
            if (races) report_race(is_shared, it, record.lanes, event, racing), has_raced = true;
            if (racing && (is_flag_for(it, event) || is_flag_for(event, it))) doubt(visit.key);
            if (!stores || excused) return true;
            // The accesses to the last value stay, for a later store of this one to be checked against.
            const bool stands_for_it = !(event.manner & strong) || it.manner == event.manner ||
                                       (it.manner & event.manner & by_host && !(event.manner & uncertain));
            if (!is_current(record, it) && stands_for_it && (races || !unaware)) record.lanes = 0;
            return record.is_outdated = true, true;
        });
    };
    if (cell.writes) look_through(cell.writes);
    if (cell.reads && writes) look_through(cell.reads);
    if (cell.atomics && !is_atomic(event.manner)) look_through(cell.atomics);
    if (is_atomic(event.manner) && event.manner & overwriting)
        cell.atomics.edit([&](Record & record, const Event & it) {
            if (it.manner & accumulating && visit.unaware_of(it, record)) report_unchecked(event, if_reset);
            return !(it.manner & overwriting);  // that one was checked against the rest
        });
    if (!(event.manner & (asynchronous | read_only)) || writes) return;
    for (Records * records : {&cell.writes, &cell.atomics})
        records->edit([&](Record & record, const Event & it) {
            if (!is_current(record, it) || !(it.manner & writing)) return true;
            if (event.manner & read_only) return report_stale_read(it, event, stale_load), true;
            if (!(it.manner & asynchronous) &&
                !visit.by->is_in_proxy(it, record.lanes, event.warp, first(visit.lanes), is_shared))
                report_stale_read(it, event, unfenced_copy[is_shared]);
            return true;
        });
}

INLINE void Shadow::record(Cell & cell, const Visit & visit) {
    const Event & event = visit.event;
    const bool writes = event.manner & writing;
    Records & records = is_atomic(event.manner) ? cell.atomics : writes ? cell.writes : cell.reads;
    Mask lanes = visit.lanes;
    if (is_atomic(event.manner) && event.manner & overwriting) {  // the last one is where other atomics look
        cell.writes.edit([](Record & record, const Event & it) {
            return record.lanes = is_atomic(it.manner) ? 0 : record.lanes, true;
        });
        cell.writes.push({visit.held, false, lanes});
    }
    if (!records) return records.push({visit.held, false, lanes});
    const Event * ended = nullptr;
    records.edit([&](Record & record, const Event & it) {
        if (ended && are_alike(it, *ended) && it.agent->has_ended) return record.lanes = 0, true;
        if (record.is_outdated || ended) return false;
        if (is_private(it) && are_alike(it, event)) return ended = &it, true;
        if (record.event == visit.held) return lanes |= std::exchange(record.lanes, 0), true;
        if (it.agent == event.agent && it.warp == event.warp) {
            if (it.manner == event.manner) record.lanes &= ~visit.lanes;
            return true;
        }
        if (it.manner != event.manner || !visit.by) return false;
        // With these, who made an access decides what it races with.
        const bool is_personal = it.manner & (any_volatile | block_scope);
        if (is_personal ? !visit.by->is_known_to_all(it) : visit.unaware_of(it, record) == visit.lanes)
            return false;
        return record.lanes = 0, true;
    });
    if (!ended || writes) records.push({visit.held, false, lanes});
}

void Shadow::apply(const Ordering * by, const Deferred & access, Mask changing) {
    const u32 held = hold_event(access.event);
    const bool writes = access.event.manner & writing;
    const u64 * offsets = access.offsets.data();
    const u64 common = offsets[first(access.lanes)];
    const bool is_broadcast =
        !writes && !(access.lanes & lanes_where([=](u32 lane) { return offsets[lane] != common; }));
    // The page that the last lane used, which mostly serves the next.
    Cell * cells = nullptr;
    size_t number = pages.size(), shift = 0;
    EACH_IN(is_broadcast ? access.lanes & -access.lanes : access.lanes, lane) {
        const Visit visit = {by, access.event, held, is_broadcast ? access.lanes : bit.of[lane],
                             key_of(offsets[lane])};
        for (size_t at = offsets[lane], end = at + access.size; at < end;) {
            if (at >> page_bits != number || (at | end) & ((size_t(1) << shift) - 1)) {
                Page & page = page_for(at, min<size_t>(end - at, page_size - at % page_size));
                cells = page.cells.data(), number = at >> page_bits, shift = page.shift;
            }
            Cell & cell = cells[at % page_size >> shift];
            cell.writes.forget(floor), cell.reads.forget(floor), cell.atomics.forget(floor);
            if (by && (cell.writes || cell.atomics || (cell.reads && writes)))
                check(cell, visit, changing & bit.of[lane]);
            record(cell, visit);
            at += size_t(1) << shift;
        }
    }
    drop_event(held);
}

}  // namespace emulator
