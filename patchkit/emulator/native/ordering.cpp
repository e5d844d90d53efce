#include "ordering.h"

#include <utility>

namespace emulator {
namespace {

u64 warp_key(const Agent & agent, u32 warp) { return agent.key + 32 + warp; }
u64 lane_key(const Agent & agent, u32 warp, u32 lane) { return agent.key + 1024 + 32 * warp + lane; }

}  // namespace

Knowledge & Knowledge::operator|=(const Knowledge & more) {
    known |= more.known, in_block |= more.in_block, in_device |= more.in_device;
    in_proxy[0] |= more.in_proxy[0], in_proxy[1] |= more.in_proxy[1];
    return *this;
}

void Ordering::WarpGroup::gather() {
    EACH_IN(std::exchange(apart, 0), lane) *this |= std::exchange(lanes[lane], {});
}

void Ordering::start(const Task & task, const std::shared_ptr<Agent> & who) {
    agent = who, at_start = task.known, block = {};
    for (WarpGroup & warp : warps) {
        EACH_IN(std::exchange(warp.apart, 0), lane) warp.lanes[lane] = {};
        static_cast<Group &>(warp) = {};
    }
}

bool Ordering::is_known_to_all(const Event & event) const {
    if (event.agent->task != agent->task) return event.time <= at_start[event.agent->stream];
    return event.agent == agent.get() && event.time <= block.met;
}

Mask known_lanes(const Clock & clock, const Event & event, Mask its_lanes, u64 address_key,
                 const Agent * own) {
    if (!clock) return 0;
    const Agent & by = *event.agent;
    const auto knows = [&](u64 key) { return event.time <= clock[key]; };
    if (knows(by.stream) || (has(event.manner, writing | strong) && knows(address_key))) return its_lanes;
    if (&by != own && event.time > by.last_release) return 0;
    if (knows(by.key) || knows(warp_key(by, event.warp))) return its_lanes;
    Mask known = 0;
    EACH_IN(its_lanes, lane) known |= knows(lane_key(by, event.warp, lane)) ? bit.of[lane] : 0;
    return known;
}

Mask Ordering::unaware(const Event & earlier, Mask its_lanes, u64 address_key, const Event & later,
                       Mask lanes, bool any) const {
    const WarpGroup & warp = warps[later.warp];
    const bool is_own = earlier.agent == agent.get() && earlier.warp == later.warp;
    if (is_own && (earlier.time <= warp.met || (earlier.manner | later.manner) & collective)) return 0;
    if ((is_own && lanes == its_lanes && count(lanes) == 1) || is_known_to_all(earlier)) return 0;
    const auto known_by = [&](const Knowledge & it) {
        return known_lanes(it.known, earlier, its_lanes, address_key, agent.get());
    };
    const Mask common =
        known_by(block) | known_by(warp) | known_lanes(at_start, earlier, its_lanes, address_key);
    Mask unaware = 0;
    EACH_IN(lanes, lane) {
        const Mask known = common | known_by(warp.lanes[lane]) | (is_own ? bit.of[lane] & its_lanes : 0);
        if (any ? !known : known != its_lanes) unaware |= bit.of[lane];
    }
    return unaware;
}

Knowledge Ordering::common_to(u32 number) const {
    const WarpGroup & warp = warps[number];
    Knowledge common = block;
    common |= warp;
    if (block.met) common.known |= Clock(agent->key, block.met);
    if (warp.met > block.met) common.known |= Clock(warp_key(*agent, number), warp.met);
    return common;
}

Knowledge Ordering::release(u32 warp, Mask lanes) const {
    Knowledge all = common_to(warp);
    EACH_IN(lanes & warps[warp].apart, lane) all |= warps[warp].lanes[lane];
    if (lanes == all_lanes) return all |= {Clock(warp_key(*agent, warp), now)};
    EACH_IN(lanes, lane) all.known |= Clock(lane_key(*agent, warp, lane), now);
    return all;
}

void Ordering::acquire(u32 number, Mask lanes, const Knowledge & more) {
    WarpGroup & warp = warps[number];
    if (lanes == all_lanes) return void(warp |= more);
    warp.apart |= lanes;
    EACH_IN(lanes, lane) warp.lanes[lane] |= more;
}

void Ordering::sync_warp(u32 warp, Mask lanes) {
    if (lanes != all_lanes) return acquire(warp, lanes, release(warp, lanes));
    warps[warp].gather(), warps[warp].met = now;
}

void Ordering::sync_block() {
    for (WarpGroup & warp : warps) warp.gather(), block |= std::exchange<Knowledge>(warp, {});
    block.met = now;
}

void Ordering::fence(u32 number, Mask lanes, bool is_in_block) {
    WarpGroup & warp = warps[number];
    const Clock common = common_to(number).known;
    warp.apart |= lanes;
    EACH_IN(lanes, lane) {
        Knowledge & own = warp.lanes[lane];
        own.in_block = common | own.known | Clock(lane_key(*agent, number, lane), now);
        if (!is_in_block) own.in_device = own.in_block, agent->last_release = now;
    }
}

void Ordering::fence_proxy(u32 warp, Mask lanes, bool is_shared) {
    warps[warp].apart |= lanes;
    EACH_IN(lanes, lane) warps[warp].lanes[lane].in_proxy[is_shared] = release(warp, bit.of[lane]).known;
}

bool Ordering::is_in_proxy(const Event & earlier, Mask its_lanes, u32 warp, u32 lane, bool is_shared) const {
    for (const Knowledge * it :
         std::array<const Knowledge *, 3>{&block, &warps[warp], &warps[warp].lanes[lane]})
        its_lanes &= ~known_lanes(it->in_proxy[is_shared], earlier, its_lanes, 0, agent.get());
    return !its_lanes;
}

std::array<Knowledge, 2> Ordering::published(u32 number, u32 lane, Manner manner) {
    const Knowledge &warp = warps[number], &own = warps[number].lanes[lane];
    Clock near = block.in_block | warp.in_block | own.in_block;
    Clock far = block.in_device | warp.in_device | own.in_device;
    if (manner & releasing) near = far = release(number, bit.of[lane]).known, agent->last_release = now;
    if (far || is_device_waiting) far |= at_start;  // earlier work needs no fence
    if (manner & hidden_in_block) near = {};
    if (manner & (block_scope | hidden_in_device)) far = {};
    const auto in_proxy = [&](int it) { return block.in_proxy[it] | warp.in_proxy[it] | own.in_proxy[it]; };
    return {{{near, near, {}, {in_proxy(0), in_proxy(1)}}, {far, far, far, {in_proxy(0)}}}};
}

}  // namespace emulator
