// Loads and stores, each checked for its bounds, its alignment and races.
#include <cstring>

#include "machine.h"
#include "memory.h"
#include "transfers.h"

namespace emulator {
namespace {

// As in layout.py: each variable in shared memory is in the middle of a range of addresses of its own.
constexpr int shared_range_bits = 20;
constexpr u32 most_stray_accesses = 1 << 16;  // a loop that poison steers may never end

struct Target : Region {
    Space space;
    size_t lane_stride;
};

INLINE Target target_of(WarpState & warp, u64 address) {
    Block & block = *warp.block;
    const Launch & launch = block.launch;
    if (is_in(Space::global, address)) return {memory::find(address), Space::global, 0};
    if (is_in(Space::param, address)) {
        char * data = const_cast<char *>(launch.parameters.data());
        return {{base_of(Space::param), launch.parameters.size(), data}, Space::param, 0};
    }
    if (is_in(Space::local, address)) {
        const size_t size = launch.program.local_bytes;
        return {{base_of(Space::local), size, warp.local}, Space::local, size};
    }
    const u64 range = (address - base_of(Space::shared)) >> shared_range_bits;
    if (range - 1 >= block.shared_spans.size()) return {{}, Space::shared, 0};
    const Span span = block.shared_spans[range - 1];
    const u64 start = base_of(Space::shared) + ((2 * range + 1) << (shared_range_bits - 1));
    return {{start, span.size, block.shared.data() + span.start}, Space::shared, 0};
}

std::string action(const WarpState & warp, u32 lane, bool writes, u32 size) {
    return warp.describe(lane) + (writes ? " writes " : " reads ") + std::to_string(size) +
           (size > 1 ? " bytes" : " byte");
}

std::string place(const Target & target, u64 address, Space wanted) {
    static const char * const names[] = {"shared memory", "local memory", "the parameters", "an allocation"};
    const std::string name = names[int(target.space) - int(Space::shared)];
    if (!target.start)
        return target.space == Space::global ? " outside every allocation" : " outside " + name;
    if (wanted != Space::generic && wanted != target.space)
        return " of " + name + ", which this instruction cannot reach";
    return " at offset " + std::to_string(s64(address - target.start)) + " of " + name + " of " +
           std::to_string(target.size) + " bytes" + (target.data ? "" : " that was freed");
}

// Calls `visit(target, lanes)` for the lanes whose accesses are in bounds, and gives the others.
template <int size, class Visit>
INLINE Mask each_target(WarpState & warp, Mask lanes, const Access & access, bool writes, Visit visit) {
    Block & block = *warp.block;
    const u64 * addresses = access.addresses;
    const auto fault = [&](const char * kind, u32 lane) {
        block.fault(kind, warp.pc - 1, Block::no_pc, [&] {
            return action(warp, lane, writes, size) +
                   place(target_of(warp, addresses[lane]), addresses[lane], access.space);
        });
    };
    if (const Mask misaligned =
            lanes & lanes_where([=](u32 lane) { return u32(addresses[lane]) % size != 0; }))
        fault("misaligned", first(misaligned));
    Mask stray = 0;
    while (lanes) {
        const u32 lane = first(lanes);
        const Target target = target_of(warp, addresses[lane]);
        const bool is_reachable = (access.space == Space::generic || access.space == target.space) &&
                                  !(writes && target.space == Space::param);
        if (is_reachable && target.holds(addresses[lane], size)) {
            const u64 start = target.start, last = target.size - size;
            const Mask inside =
                lanes & lanes_where([=](u32 lane) { return addresses[lane] - start <= last; });
            if (block.counts_accesses && block.launch.program.code[warp.pc - 1].is_counted)
                block.counts.add_access(target.space, inside, addresses, size);
            visit(target, inside);
            lanes &= ~inside;
        } else {
            if (!stray) fault("out-of-bounds", lane);
            stray |= bit.of[lane], lanes &= ~stray;
        }
    }
    if (stray && ++block.stray_accesses > most_stray_accesses) block.abandon();
    return stray;
}

__attribute__((cold)) void race(WarpState & warp, const RaceChecker::Event & earlier,
                                const RaceChecker::Event & later) {
    const bool is_write_first = earlier.writes && (!later.writes || earlier.pc <= later.pc);
    const RaceChecker::Event &write = is_write_first ? earlier : later,
                             &other = is_write_first ? later : earlier;
    warp.block->fault("race", write.pc, other.pc, [&] {
        const Mask apart = write.warp == other.warp ? other.lanes & ~bit.of[first(write.lanes)] : 0;
        const std::string second = warp.block->warps[other.warp].describe(first(apart ? apart : other.lanes));
        return warp.block->warps[write.warp].describe(first(write.lanes)) + " writes shared memory that " +
               second.substr(0, second.find(" of")) + (other.writes ? " writes" : " reads") +
               ", with no barrier between";
    });
}

}  // namespace

void WarpState::race(const RaceChecker::Event & earlier, const RaceChecker::Event & later) {
    emulator::race(*this, earlier, later);
}

char * WarpState::reach(u32 lane, Space space, u64 address, u32 size, u32 alignment, bool writes) {
    const Target target = target_of(*this, address);
    const bool is_inside = (space == Space::generic || space == target.space) && target.holds(address, size);
    if (is_inside && address % alignment == 0) return target.at(address);
    block->fault(is_inside ? "misaligned" : "out-of-bounds", pc - 1, Block::no_pc, [&] {
        return action(*this, lane, writes, size) + place(target, address, space) +
               (is_inside ? ", which must be aligned to " + std::to_string(alignment) : "");
    });
    block->abandon();
    return nullptr;
}

template <int size> void Warp::load(const Instruction & in, Mask lanes, const Access & access, void * data) {
    struct Value {
        char bytes[size];
    };
    WarpState & warp = state(*this);
    Block & block = *warp.block;
    Value * values = (Value *) data;
    const u64 * addresses = access.addresses;
    const bool is_collective = warp.pc == warp.converged_at;
    const Mask stray = each_target<size>(warp, lanes, access, false, [&](const Target & target, Mask inside) {
        const auto check = [&](u64 address, Mask readers) {
            const auto read =
                block.races.event(index, readers, warp.pc - 1, access.is_strong, false, is_collective);
            const u32 piece = in.dropped ? block.launch.program.shared_grain : size;
            for (u32 at = 0; at < size; at += piece) {
                if (in.dropped >> at & 1) continue;
                const size_t offset = target.at(address + at) - block.shared.data();
                block.races.read(offset, piece, read,
                                 [&](const RaceChecker::Event & earlier) { race(warp, earlier, read); });
                if (block.transfers) block.transfers->check(warp, offset, piece, readers, false);
            }
        };
        const u64 address = addresses[first(inside)];
        const bool is_shared = target.space == Space::shared;
        if (inside == lanes && !target.lane_stride &&
            !(inside & lanes_where([=](u32 lane) { return addresses[lane] != address; }))) {
            const Value value = *(const Value *) target.at(address);
            for (u32 lane = 0; lane < 32; ++lane) values[lane] = value;
            if (is_shared) check(address, inside);
            return;
        }
        const char * base = target.at(0);
        const size_t stride = target.lane_stride;
        EACH_IN(inside, lane) values[lane] = *(const Value *) (base + addresses[lane] + lane * stride);
        if (is_shared)
            EACH_IN(inside, lane) check(addresses[lane], bit.of[lane]);
    });
    EACH_IN(stray, lane) memset(&values[lane], u8(poison), size);
}

template <int size>
void Warp::store(const Instruction &, Mask lanes, const Access & access, const void * data) {
    WarpState & warp = state(*this);
    Block & block = *warp.block;
    const bool is_collective = warp.pc == warp.converged_at;
    each_target<size>(warp, lanes, access, true, [&](const Target & target, Mask inside) {
        char * base = target.at(0);
        const size_t stride = target.lane_stride;
        const bool is_shared = target.space == Space::shared, compares = is_shared || access.is_strong;
        block.has_stored |= !compares;
        EACH_IN(inside, lane) {
            char * to = base + access.addresses[lane] + lane * stride;
            const char * value = (const char *) data + lane * size;
            const bool changes = compares && memcmp(to, value, size);
            if (changes) block.has_stored = true;
            memcpy(to, value, size);
            if (!is_shared) continue;
            const auto write =
                block.races.event(index, bit.of[lane], warp.pc - 1, access.is_strong, true, is_collective);
            block.races.write(to - block.shared.data(), size, write, changes,
                              [&](const RaceChecker::Event & earlier) { race(warp, earlier, write); });
            if (block.transfers)
                block.transfers->check(warp, to - block.shared.data(), size, bit.of[lane], true);
        }
    });
}

#define FOR_SIZE(size)                                                                 \
    template void Warp::load<size>(const Instruction &, Mask, const Access &, void *); \
    template void Warp::store<size>(const Instruction &, Mask, const Access &, const void *);
FOR_SIZE(1)
FOR_SIZE(2)
FOR_SIZE(4)
FOR_SIZE(8)
FOR_SIZE(16)
FOR_SIZE(32)

}  // namespace emulator
