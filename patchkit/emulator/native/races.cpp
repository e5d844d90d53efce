#include "races.h"

namespace emulator {
namespace {

void join(RaceChecker::Clock & into, const RaceChecker::Clock & from) {
    EACH_LANE(index) into[index] = max(into[index], from[index]);
}

}  // namespace

RaceChecker::RaceChecker(size_t bytes, u32 grain, u32 warps)
    : cells(bytes / grain + 1), warps(warps), shift(first(grain)) {}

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
    if (earlier.time < own.time) return false;
    EACH_IN(later.lanes, lane) {
        Mask known = bit.of[lane] & earlier.lanes;
        EACH_IN(earlier.lanes, other) known |= earlier.time < own.of_lanes[lane][other] ? bit.of[other] : 0;
        // All lanes of a write stored one value, so a reader need know of only one.
        if (earlier.writes && !later.writes ? !known : known != earlier.lanes) return true;
    }
    return false;
}

// A flag or a lock orders what its writer did before. Which thread had the fence is not checked.
void RaceChecker::follow(const Event & write, const Event & read) {
    if (!has_fence) return;
    if (write.warp == read.warp) return order_lanes(read.warp, write.lanes | read.lanes);
    Clock known = warps[write.warp].of_warps;
    known[write.warp] = write.time + 1;
    ++now;
    acquire(read.warp, known);
}

}  // namespace emulator
