// cp.async. A copy lands as late as it may, and until then its destination holds poison.
#include <algorithm>
#include <cstring>
#include <utility>

#include "machine.h"

namespace emulator {
namespace {

template <class Visit> void with_size(u32 size, Visit visit) {
    size == 4   ? visit(std::integral_constant<int, 4>())
    : size == 8 ? visit(std::integral_constant<int, 8>())
                : visit(std::integral_constant<int, 16>());
}

// Stores poison, or what was copied. Two copies may be on their way to one place.
void store_for(WarpState & warp, const Instruction & in, const PendingCopy & copy, Mask lanes,
               const void * data, bool lands) {
    Block & block = *warp.block;
    const u32 in_flight = std::exchange(block.copies_in_flight, 0);
    with_size(copy.size, [&](auto size) { warp.store<size>(in, lanes, copy.to, data); });
    block.copies_in_flight = lands ? in_flight - count(lanes) : in_flight + count(lanes);
    block.copy_of_word.resize(block.shared.size() / 4 + 8);
    EACH_IN(lanes, lane)
        std::fill_n(&block.copy_of_word[warp.shared_offset(copy.to.addresses[lane]) / 4], copy.size / 4,
                    lands ? 0 : copy.pc);
}

}  // namespace

void WarpState::check_destinations(Mask lanes, const u64 * addresses, u64 base, u32 size) {
    EACH_IN(lanes, lane)
        for (u64 start = addresses[lane] - base, word = start / 4; 4 * word < start + size; ++word)
            if (const u32 copy = block->copy_of_word[word])
                block->fault("race", copy - 1, pc - 1, [&] {
                    return "a cp.async writes shared memory that " + describe(lane) +
                           " uses before the copy was waited for";
                });
}

void Warp::copy_async(const Instruction & in, Mask lanes, const Access & to, const Access & from, u32 size,
                      const u32 * bytes_read) {
    WarpState & warp = state(*this);
    const Mask whole = lanes & lanes_where([=](u32 lane) { return bytes_read[lane] >= size; });
    PendingCopy copy = {warp.pc, size, lanes, to, from, whole, {}, {}};
    memcpy(copy.groups, warp.committed, sizeof copy.groups);
    with_size(size, [&](auto size) {
        char data[32][size];
        memset(data, u8(poison), sizeof data);
        store_for(warp, in, copy, lanes, data, false);
        load<size>(in, whole, from, data);
        EACH_IN(whole, lane) memcpy(copy.data + lane * size, data[lane], size);
    });
    Access byte = from;
    EACH_IN(lanes & ~whole, lane) {
        for (u32 i = 0; i < bytes_read[lane]; ++i, ++byte.addresses[lane]) {
            char data[32];
            load<1>(in, bit.of[lane], byte, data);
            copy.data[lane * size + i] = data[lane];
        }
    }
    for (const PendingCopy & other : warp.copies)
        EACH_IN(lanes & other.lanes, lane)
            if (other.to.addresses[lane] == to.addresses[lane] &&
                memcmp(other.data + lane * other.size, copy.data + lane * size, min(size, other.size)))
                warp.block->fault("race", other.pc - 1, warp.pc - 1, [&] {
                    return warp.describe(lane) + " has two copies on their way to one place, and nothing orders them";
                });
    warp.copies.push_back(copy);
}

void Warp::commit_copies(Mask lanes) {
    EACH_IN(lanes, lane) ++state(*this).committed[lane];
}

void Warp::wait_for_copies(const Instruction & in, Mask lanes, u32 groups_left) {
    WarpState & warp = state(*this);
    for (PendingCopy & copy : warp.copies) {
        const Mask due = lanes & copy.lanes & lanes_where([&](u32 lane) {
                             return warp.committed[lane] - copy.groups[lane] > groups_left;
                         });
        // A fault belongs to the line that began the copy, and its cost was counted there.
        const u32 pc = std::exchange(warp.pc, copy.pc);
        const Counts counts = warp.block->grid.counts;
        char again[32 * 16];  // the source may be read at any time until now
        with_size(copy.size, [&](auto size) { load<size>(in, due & copy.whole, copy.from, again); });
        EACH_IN(due & copy.whole, lane)
            if (memcmp(again + lane * copy.size, copy.data + lane * copy.size, copy.size))
                warp.block->fault("race", copy.pc - 1, Block::no_pc, [&] {
                    return "the source of a cp.async changes before " + warp.describe(lane) +
                           " has waited for it";
                });
        store_for(warp, in, copy, due, copy.data, true);
        warp.pc = pc, warp.block->grid.counts = counts, copy.lanes &= ~due;
    }
    const auto has_landed = [](const PendingCopy & copy) { return !copy.lanes; };
    warp.copies.erase(std::remove_if(warp.copies.begin(), warp.copies.end(), has_landed), warp.copies.end());
}

}  // namespace emulator
