// cp.async.bulk: copies between global and shared memory, of a run of bytes or of a box of a tensor.
#include <algorithm>
#include <cstring>

#include "asynchronous.h"
#include "host_pages.h"
#include "tensor_maps.h"
#include "transfers.h"

namespace emulator {
namespace {

constexpr u32 grain = 16;  // every copy's address and size are multiples of it

// Where a byte of the box is in shared memory. Each 128 bytes have their own order of 16-byte chunks.
size_t place_of(const BulkCopy & copy, u32 offset) {
    const u32 address = copy.address + offset, chunks = copy.swizzle ? copy.swizzle / grain : 1;
    return copy.start + (offset ^ (address / 128 % chunks * grain));
}

char * reach_global(WarpState & warp, u32 lane, u64 address, u32 size, const BulkCopy & copy) {
    if (warp.block->counts_accesses)
        warp.block->grid.counts.sectors += (address + size + 31) / 32 - address / 32;
    return warp.reach(lane, Space::global, address, size, grain, !copy.is_load);
}

bool find_bytes(WarpState & warp, u32 lane, const bulk::Global & global, BulkCopy & copy) {
    copy.size = global.sizes[lane];
    if (copy.size % grain) {
        const std::string size = std::to_string(copy.size);
        return abandon_at(warp, lane, "misaligned", "copies " + size + " bytes, not a multiple of 16"), false;
    }
    const u64 address = global.addresses[lane] + global.offset;
    copy.rows = {{0, copy.size, reach_global(warp, lane, address, copy.size, copy), address}};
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
        copy.rows.push_back({u32(row * pitch + (begin - left) * map.element), size, data, address});
    }
    return true;
}

// Its accesses come after what its thread knows, and may be made at any time until it ends.
void watch(WarpState & warp, BulkCopy & copy) {
    Block & block = *warp.block;
    const auto agent = std::make_shared<Agent>(block.grid.task, "a bulk copy");
    agent->program = &block.launch.program, agent->last_release = highest<Time>;
    for (const bool writes : {false, true}) {
        const Event event = {agent.get(), ++now, copy.pc, u16(warp.index),
                             Manner(asynchronous | writes * writing)};
        (writes ? copy.has_written : copy.has_read) = Clock(agent->key, now);
        if (writes == copy.is_load) {
            block.shadow.access(block.ordering, event, copy.lane, copy.start, copy.size);
            continue;
        }
        for (const BulkCopy::Row & row : copy.rows) {
            const Region region = memory::find(row.address);
            if (region.pages) region.pages->note(*agent, row.address, row.size, writes);
            region.shadow->access(block.ordering, event, copy.lane, row.address - region.start, row.size);
        }
    }
}

// Nothing after a fault.
std::optional<BulkCopy> start(WarpState & warp, u32 lane, u64 shared, const bulk::Global & global,
                              bool is_load) {
    Block & block = *warp.block;
    BulkCopy copy = {is_load, warp.index, lane, warp.pc - 1};
    if (!(global.rank ? find_box : find_bytes)(warp, lane, global, copy)) return {};
    char * data = warp.reach(lane, Space::shared, shared, copy.size, global.rank ? 128 : grain, is_load);
    if (!data) return {};
    copy.start = data - block.shared.data(), copy.address = shared;
    watch(warp, copy);
    if (is_load) memset(data, u8(poison), copy.size);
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

// The next block gets this shared memory, so no copy may still need it.
void Transfers::finish(Block & block) {
    const auto outlives = [&](const BulkCopy & copy) {
        block.fault("barrier", copy.pc, Block::no_pc, [&] {
            return block.warps[copy.warp].describe(copy.lane) +
                   " starts a bulk copy, and the block exits without waiting for it";
        });
    };
    for (const auto & [address, barrier] : mbarriers)
        for (const auto & copy : barrier.in_flight) outlives(copy);
    for (const auto & copy : stores) copy.data.size() < copy.size ? outlives(copy) : copy.write_global();
}

namespace bulk {

void load(Warp & any, Mask lanes, const Access & to, const Global & from, const Access & at) {
    WarpState & warp = state(any);
    EACH_IN(lanes, lane) {
        Mbarrier * barrier = find_mbarrier(warp, bit.of[lane], at.addresses[lane]);
        const auto copy = barrier ? start(warp, lane, to.addresses[lane], from, true) : std::nullopt;
        if (!copy) return;
        barrier->in_flight.push_back(*copy);
        // What came before the copy's start comes before its end.
        barrier->arrived |= warp.block->ordering.release(warp.index, bit.of[lane]);
    }
}

void store(Warp & any, Mask lanes, const Access & from, const Global & to) {
    WarpState & warp = state(any);
    Transfers & transfers = Transfers::of(*warp.block);
    EACH_IN(lanes, lane) {
        auto copy = start(warp, lane, from.addresses[lane], to, false);
        if (!copy) return;
        copy->group = transfers.groups[32 * warp.index + lane];
        transfers.stores.push_back(*copy);
    }
}

void fence(Warp & warp, Mask lanes, Space space) {
    for (const Space it : {Space::global, Space::shared})
        if (space == it || space == Space::generic)
            state(warp).block->ordering.fence_proxy(warp.index, lanes, it == Space::shared);
}

void commit(Warp & warp, Mask lanes) {
    EACH_IN(lanes, lane) ++Transfers::of(*state(warp).block).groups[32 * warp.index + lane];
}

void wait(Warp & any, Mask lanes, u32 groups_left, bool only_reads) {
    WarpState & warp = state(any);
    Transfers & transfers = Transfers::of(*warp.block);
    for (auto copy = transfers.stores.begin(); copy != transfers.stores.end();) {
        const bool is_due = copy->warp == warp.index && lanes & bit.of[copy->lane] &&
                            copy->group + u64(groups_left) < transfers.groups[32 * warp.index + copy->lane];
        if (is_due) {
            copy->read_shared(*warp.block);
            const Clock & known = only_reads ? copy->has_read : copy->has_written;
            warp.block->ordering.acquire(warp.index, bit.of[copy->lane], {known});
        }
        if (is_due && !only_reads) copy->write_global(), warp.block->has_stored = true;
        copy = is_due && !only_reads ? transfers.stores.erase(copy) : copy + 1;
    }
}

}  // namespace bulk
}  // namespace emulator
