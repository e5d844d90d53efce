#include "races.h"

namespace emulator {
namespace {

void join(RaceChecker::Clock & into, const RaceChecker::Clock & from) {
    EACH_LANE(index) into[index] = max(into[index], from[index]);
}

}  // namespace

RaceChecker::RaceChecker(size_t bytes, u32 grain, u32 warps)
    : plain(bytes / grain + 1), warps(warps), shift(first(grain)) {}

void RaceChecker::order_lanes(u32 warp, Mask lanes) {
    Clock known = {};
    ++now;
    EACH_IN(lanes, lane) join(known, warps[warp].of_lanes[lane]), known[lane] = now;
    EACH_IN(lanes, lane) warps[warp].of_lanes[lane] = known;
}

void RaceChecker::release(u32 warp, Clock & into) {
    join(into, warps[warp].of_warps);
    into[warp] = ++now;
}

void RaceChecker::acquire(u32 warp, const Clock & from) { join(warps[warp].of_warps, from); }

void RaceChecker::release_lanes(u32 warp, Mask lanes, Clock & into) {
    ++now;
    EACH_IN(lanes, lane) join(into, warps[warp].of_lanes[lane]), into[lane] = now;
}

void RaceChecker::acquire_lanes(u32 warp, Mask lanes, const Clock & from) {
    EACH_IN(lanes, lane) join(warps[warp].of_lanes[lane], from);
}

bool RaceChecker::conflicts(const Event & earlier, const Event & later) const {
    const WarpClocks & own = warps[later.warp];
    if (earlier.is_strong && later.is_strong) return false;
    if (earlier.warp != later.warp) return earlier.time >= own.of_warps[earlier.warp];
    if (earlier.time < own.time || earlier.is_collective || later.is_collective) return false;
    EACH_IN(later.lanes, lane) {
        Mask known = bit.of[lane] & earlier.lanes;
        EACH_IN(earlier.lanes, other) known |= earlier.time < own.of_lanes[lane][other] ? bit.of[other] : 0;
        // All lanes of a write stored one value, so a reader need know of only one.
        if (earlier.writes && !earlier.is_strong && !later.writes ? !known : known != earlier.lanes)
            return true;
    }
    return false;
}

// A flag or a lock orders what its writer did before. Which thread had the fence is not checked.
void RaceChecker::follow(const Event & write, const Event & read) {
    if (!has_fence) return;
    const bool is_same_warp = write.warp == read.warp;
    const u32 writer = is_same_warp ? first(write.lanes) : write.warp;
    Clock known = is_same_warp ? warps[write.warp].of_lanes[writer] : warps[write.warp].of_warps;
    known[writer] = write.time + 1;
    if (!is_same_warp) return acquire(read.warp, known);
    EACH_IN(read.lanes, lane) join(warps[read.warp].of_lanes[lane], known);
}

}  // namespace emulator
