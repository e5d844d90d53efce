#include "handovers.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "machine.h"
#include "report.h"

namespace emulator {
namespace {

auto & taken = *new std::map<Time, std::vector<std::shared_ptr<Handovers>>>;  // by each launch

// For each instruction, the last launch in which it read a flag before another thread set that.
constexpr u32 slots = 1 << 16;
Time * const was_early =
    (Time *) mmap(nullptr, slots * sizeof(Time), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

u64 thread_of(const Event & event, u32 lane) { return event.agent->key + 32 * event.warp + lane; }

}  // namespace

bool Handovers::is_of_other_launch(const Ordering & by) const {
    return publisher && publisher->task != by.agent->task && !by.is_known_to_all(last);
}

bool Handovers::knows_all(const Ordering & by, const Event & event, u32 lane) const {
    return !publisher || (is_ordered && !by.unaware(last, bit.of[last_lane], 0, event, bit.of[lane]));
}

void Handovers::read(const Event & event, u32 lane) {
    const u64 thread = thread_of(event, lane);
    readers.try_emplace(thread, event.time);
    if (const auto [it, is_new] = reading_since.try_emplace(event.pc, thread); it->second != thread)
        it->second = 0;  // several
}

void Handovers::publish(const Ordering & by, const Event & event, u32 lane) {
    if (is_of_other_launch(by))
        has_two_launches = true;
    else if (publisher && publisher->task != by.agent->task)
        has_two_launches = false, is_ordered = true, is_lock = false, total = 0, published.clear();
    const u64 thread = thread_of(event, lane);
    const Time last_access = max(by.agent->last_access[0], by.agent->last_access[1]);
    is_lock |= readers.count(thread) && readers[thread] < last_access;
    for (auto it = reading_since.begin(); it != reading_since.end();)
        it = it->second == thread ? std::next(it)
                                  : (was_early[it->first % slots] = by.agent->task, reading_since.erase(it));
    is_ordered = knows_all(by, event, lane);
    publisher = by.agent, last = event, last_lane = lane, ++total, ++published[thread];
}

void Handovers::take(const Ordering & by, const Event & event, u32 lane, bool changes) {
    if (knows_all(by, event, lane) || (publisher->task != by.agent->task && !is_of_other_launch(by))) return;
    if (has_two_launches || is_of_other_launch(by))
        return report_unchecked(event, "a way to try each order of two launches that share a lock or a flag");
    const u64 thread = thread_of(event, lane);
    if (!by_others(thread) || !by.agent->program->has_fences) return;
    if (takers.empty()) taken[by.agent->task].push_back(shared_from_this());
    const auto [it, is_first] = takers.try_emplace(thread, Taker{by.agent, event, by_others(thread)});
    it->second.may_wait = !is_first || !changes;
}

void Handovers::take_from_host(const Event & event) {
    if (std::exchange(by_host, 0) > 1)
        report_unchecked(event, "a way to show a kernel each value that the host gives a flag");
}

// Two orders are enough for a flag that is set once, and for the last block to take a ticket, if the reader
// came early in one of them. A thread that waits on more, or that is neither first nor last, may rely on more
// than it is sure to get. A lock was never tried while it was held.
void Handovers::check(Time task, Run run) {
    for (const auto & flag : taken[task])
        for (const auto & [thread, taker] : std::exchange(flag->takers, {})) {
            const Agent & agent = *taker.agent;
            const bool is_within_block =
                std::any_of(flag->published.lower_bound(agent.key), flag->published.lower_bound(agent.key + 1024),
                            [own = thread](const auto & it) { return it.first != own; });
            if (max(agent.last_access[0], is_within_block ? agent.last_access[1] : 0) < taker.first.time)
                continue;
            const u32 others = flag->by_others(thread);
            const bool was_tried =
                run == Run::reversed || (run == Run::second && was_early[taker.first.pc % slots] == task);
            if (!was_tried || flag->is_lock || (others > 1 && (taker.may_wait || taker.seen < others)))
                report_unchecked(taker.first,
                                 "a way to try each order of the threads that share a lock or a flag");
        }
    taken.erase(task);
}

}  // namespace emulator
