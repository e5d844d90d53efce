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

}  // namespace

void Warp::copy_async(const Instruction & in, Mask lanes, const Access & to, const Access & from, u32 size,
                      const u32 * bytes_read) {
    WarpState & warp = state(*this);
    PendingCopy copy = {warp.pc, size, lanes, to, {}, {}};
    memcpy(copy.groups, warp.committed, sizeof copy.groups);
    const Mask whole = lanes & lanes_where([=](u32 lane) { return bytes_read[lane] >= size; });
    with_size(size, [&](auto size) {
        char data[32][size];
        memset(data, u8(poison), sizeof data);
        store<size>(in, lanes, to, data);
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
        with_size(copy.size, [&](auto size) { store<size>(in, due, copy.to, copy.data); });
        warp.pc = pc, warp.block->grid.counts = counts, copy.lanes &= ~due;
    }
    const auto has_landed = [](const PendingCopy & copy) { return !copy.lanes; };
    warp.copies.erase(std::remove_if(warp.copies.begin(), warp.copies.end(), has_landed), warp.copies.end());
}

}  // namespace emulator
