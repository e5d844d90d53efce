// cp.async.bulk: copies between global and shared memory, of a run of bytes or of a box of a tensor.
#include <algorithm>
#include <cstring>

#include "asynchronous.h"
#include "tensor_maps.h"
#include "transfers.h"

namespace emulator {
namespace {

constexpr u32 grain = Transfers::grain;

// Where a byte of the box is in shared memory. Each 128 bytes have their own order of 16-byte chunks.
size_t place_of(const BulkCopy & copy, u32 offset) {
    const u32 address = copy.address + offset, chunks = copy.swizzle ? copy.swizzle / grain : 1;
    return copy.start + (offset ^ (address / 128 % chunks * grain));
}

char * reach_global(WarpState & warp, u32 lane, u64 address, u32 size, const BulkCopy & copy) {
    if (warp.block->counts_accesses) warp.block->counts.sectors += (address + size + 31) / 32 - address / 32;
    return warp.reach(lane, Space::global, address, size, grain, !copy.is_load);
}

bool find_bytes(WarpState & warp, u32 lane, const bulk::Global & global, BulkCopy & copy) {
    copy.size = global.sizes[lane];
    if (copy.size % grain) {
        const std::string size = std::to_string(copy.size);
        return abandon_at(warp, lane, "misaligned", "copies " + size + " bytes, not a multiple of 16"), false;
    }
    const u64 address = global.addresses[lane] + global.offset;
    copy.rows = {{0, copy.size, reach_global(warp, lane, address, copy.size, copy)}};
    return copy.rows[0].global;
}

bool read_map(WarpState & warp, u32 lane, const bulk::Global & global, TensorMap & map) {
    const auto refuse = [&](const std::string & deed) {
        return abandon_at(warp, lane, "out-of-bounds", deed), false;
    };
    const u64 address = global.addresses[lane] + global.offset;
    if (is_in(Space::local, address) || is_in(Space::shared, address))
        return refuse("has a tensor map in local or shared memory; a parameter must be __grid_constant__");
    const char * bytes = warp.reach(lane, Space::generic, address, 128, 64, false);
    if (!bytes) return false;
    memcpy(&map, bytes, sizeof map);
    if (map.marker != TensorMap::encoded) return refuse("has a tensor map that the driver did not encode");
    return map.rank == global.rank || refuse("gives " + std::to_string(global.rank) +
                                             " coordinates for a tensor of rank " + std::to_string(map.rank));
}

bool find_box(WarpState & warp, u32 lane, const bulk::Global & global, BulkCopy & copy) {
    TensorMap map;
    if (!read_map(warp, lane, global, map)) return false;
    const s64 left = global.corner[0][lane];
    if (left * map.element % grain)
        return abandon_at(warp, lane, "misaligned", "starts a box's rows off a multiple of 16 bytes"), false;
    u64 rows = 1;
    for (u32 axis = 0; axis < map.rank; ++axis) {
        if (axis) rows *= map.box[axis];
        if (!copy.is_load && global.corner[axis][lane] < 0)
            return abandon_at(warp, lane, "out-of-bounds", "stores a box at a negative coordinate"), false;
    }
    const u32 pitch = map.box[0] * map.element;
    if (rows * pitch > warp.block->shared.size()) {
        const std::string size = std::to_string(rows * pitch);
        abandon_at(warp, lane, "out-of-bounds",
                   "copies a box of " + size + " bytes, more than shared memory");
        return false;
    }
    copy.size = rows * pitch, copy.swizzle = map.swizzle;
    const s64 begin = max<s64>(left, 0), end = min<s64>(left + map.box[0], map.sizes[0]);
    for (u32 row = 0; row < rows && begin < end; ++row) {
        u64 address = map.address + begin * map.element;
        bool is_inside = true;
        for (u32 axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
            const u64 index = s64(global.corner[axis][lane]) + rest % map.box[axis];
            is_inside &= index < map.sizes[axis];
            address += index * map.strides[axis - 1];
        }
        if (!is_inside) continue;
        const u32 size = (end - begin) * map.element;
        char * data = reach_global(warp, lane, address, size, copy);
        if (!data) return false;
        copy.rows.push_back({u32(row * pitch + (begin - left) * map.element), size, data});
    }
    return true;
}

// Null after a fault.
std::shared_ptr<BulkCopy> start(WarpState & warp, u32 lane, u64 shared, const bulk::Global & global,
                                bool is_load) {
    Block & block = *warp.block;
    const auto copy = std::make_shared<BulkCopy>(BulkCopy{is_load, warp.index, lane, warp.pc - 1});
    if (!(global.rank ? find_box : find_bytes)(warp, lane, global, *copy)) return nullptr;
    char * data = warp.reach(lane, Space::shared, shared, copy->size, global.rank ? 128 : grain, is_load);
    if (!data) return nullptr;
    copy->start = data - block.shared.data(), copy->address = shared;

    Transfers & transfers = Transfers::of(block);
    transfers.check(warp, copy->start, copy->size, bit.of[lane], is_load);
    auto event = block.races.event(warp.index, bit.of[lane], copy->pc, false, is_load);
    const auto race = [&](const RaceChecker::Event & earlier) { warp.race(earlier, event); };
    if (is_load) {
        event.time = 0;  // what comes later must follow the copy, and need not follow this thread
        block.races.write(copy->start, copy->size, event, true, race);
        memset(data, u8(poison), copy->size);
    } else {
        block.races.read(copy->start, copy->size, event, race);
    }
    for (u32 index = copy->start / grain; index * grain < copy->start + copy->size; ++index)
        (is_load ? transfers.cells[index].load : transfers.cells[index].store) = copy;
    block.has_stored = true;
    return copy;
}

}  // namespace

void BulkCopy::land(Block & block) const {
    std::string box(size, '\0');
    for (const Row & row : rows) memcpy(&box[row.start], row.global, row.size);
    for (u32 at = 0; at < size; at += grain) memcpy(&block.shared[place_of(*this, at)], &box[at], grain);
}

void BulkCopy::read_shared(const Block & block) {
    for (u32 at = data.size(); at < size; at += grain) data.append(&block.shared[place_of(*this, at)], grain);
}

void BulkCopy::write_global() const {
    for (const Row & row : rows) memcpy(row.global, &data[row.start], row.size);
}

void BulkCopy::see_end(const WarpState & warp, Mask lanes) {
    if (!(lanes & ~knowing[warp.index])) return;
    knowing[warp.index] |= lanes;
    waits.push_back(warp.block->races.event(warp.index, lanes, warp.pc - 1, false, true));
}

void BulkCopy::check(WarpState & by, Mask lanes, bool writes) {
    Block & block = *by.block;
    EACH_IN(lanes & ~knowing[by.index], other) {
        // As a read of what a wait wrote, for which it is enough to follow one of the wait's lanes.
        const auto access = block.races.event(by.index, bit.of[other], by.pc - 1, false, false);
        const auto is_before = [&](const auto & wait) { return block.races.is_ordered(wait, access); };
        if (std::any_of(waits.begin(), waits.end(), is_before)) {
            knowing[by.index] |= bit.of[other];
            continue;
        }
        return block.fault("race", is_load ? pc : access.pc, is_load ? access.pc : pc, [&] {
            return by.describe(other) + (writes ? " writes" : " reads") + " shared memory that a bulk copy " +
                   (is_load ? "writes" : "reads") + ", and has not waited for the copy";
        });
    }
}

// The next block gets this shared memory, so no copy may still need it.
void Transfers::finish(Block & block) {
    const auto outlives = [&](const BulkCopy & copy) {
        block.fault("barrier", copy.pc, Block::no_pc, [&] {
            return block.warps[copy.warp].describe(copy.lane) +
                   " starts a bulk copy, and the block exits without waiting for it";
        });
    };
    for (const auto & [address, barrier] : mbarriers)
        for (const auto & copy : barrier.in_flight) outlives(*copy);
    for (const auto & copy : stores) copy->waits.empty() ? outlives(*copy) : copy->write_global();
}

namespace bulk {

void load(Warp & any, Mask lanes, const Access & to, const Global & from, const Access & at) {
    WarpState & warp = state(any);
    RaceChecker & races = warp.block->races;
    EACH_IN(lanes, lane) {
        Mbarrier * barrier = find_mbarrier(warp, bit.of[lane], at.addresses[lane]);
        const auto copy = barrier ? start(warp, lane, to.addresses[lane], from, true) : nullptr;
        if (!copy) return;
        barrier->in_flight.push_back(copy);
        // What came before the copy's start comes before its end.
        races.release(warp.index, barrier->arrived.warps);
        races.release_lanes(warp.index, bit.of[lane], barrier->arrived.lanes[warp.index]);
    }
}

void store(Warp & any, Mask lanes, const Access & from, const Global & to) {
    WarpState & warp = state(any);
    Transfers & transfers = Transfers::of(*warp.block);
    EACH_IN(lanes, lane) {
        const auto copy = start(warp, lane, from.addresses[lane], to, false);
        if (!copy) return;
        copy->group = transfers.groups[32 * warp.index + lane];
        transfers.stores.push_back(copy);
    }
}

void commit(Warp & warp, Mask lanes) {
    EACH_IN(lanes, lane) ++Transfers::of(*state(warp).block).groups[32 * warp.index + lane];
}

void wait(Warp & any, Mask lanes, u32 groups_left, bool only_reads) {
    WarpState & warp = state(any);
    Transfers & transfers = Transfers::of(*warp.block);
    auto & stores = transfers.stores;
    for (auto & copy : stores) {
        if (copy->warp != warp.index || !(lanes & bit.of[copy->lane])) continue;
        if (copy->group + u64(groups_left) >= transfers.groups[32 * warp.index + copy->lane]) continue;
        copy->read_shared(*warp.block), copy->see_end(warp, bit.of[copy->lane]);
        if (!only_reads) copy->write_global(), copy = nullptr, warp.block->has_stored = true;
    }
    stores.erase(std::remove(stores.begin(), stores.end(), nullptr), stores.end());
}

}  // namespace bulk
}  // namespace emulator
