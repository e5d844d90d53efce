#include "counts.h"

#include <algorithm>

namespace emulator {
namespace {

// Writes each piece of `unit` bytes that these lanes touch, once, and gives the end of what it wrote.
u64 * pieces_touched(u64 * pieces, Mask lanes, const u64 * addresses, u32 size, u32 unit) {
    u64 * end = pieces;
    EACH_IN(lanes, lane) {
        for (u64 piece = addresses[lane] / unit; piece * unit < addresses[lane] + size; ++piece)
            *end++ = piece;
    }
    if (!std::is_sorted(pieces, end)) std::sort(pieces, end);
    return std::unique(pieces, end);
}

}  // namespace

void Counts::add(const Counts & more) {
    instructions += more.instructions, sectors += more.sectors;
    bank_conflicts += more.bank_conflicts, barriers += more.barriers;
}

void Counts::add_access(Space space, Mask lanes, const u64 * addresses, u32 size) {
    u64 pieces[96];
    if (space == Space::global) sectors += pieces_touched(pieces, lanes, addresses, size, 32) - pieces;
    if (space != Space::shared) return;
    // The 32 banks give a word each in a pass, so wider accesses are served a part of the warp at a time.
    for (u32 start = 0, together = min(32u, 128 / size); start < 32; start += together) {
        const u64 * end =
            pieces_touched(pieces, lanes & low_bits<Mask>(together) << start, addresses, size, 4);
        u32 words[32] = {}, passes = 1;
        for (const u64 * word = pieces; word < end; ++word) passes = max(passes, ++words[*word % 32]);
        bank_conflicts += passes - 1;
    }
}

}  // namespace emulator
