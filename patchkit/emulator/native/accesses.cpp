// Loads and stores, each checked for its bounds, its alignment and races.
#include <driver_types.h>

#include <cstring>

#include "host_pages.h"
#include "machine.h"

namespace emulator {
namespace {

// As in layout.py: each shared variable, and each local array, is in a range of addresses of its own.
constexpr int shared_range_bits = 20, local_range_bits = 21;
constexpr u64 null_bytes = 1 << 16;           // no GPU has memory there
constexpr u64 sign_bit = u64(1) << 63;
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
        const u64 range =
            (address - base_of(Space::local) + (1 << (local_range_bits - 1))) >> local_range_bits;
        if (range > launch.program.local_arrays.size()) return {{}, Space::local, 0};
        const Span span = range ? launch.program.local_arrays[range - 1] : Span{0, size};
        const u64 start = base_of(Space::local) + (range << local_range_bits) + span.start;
        return {{start, span.size, warp.local + span.start}, Space::local, size};
    }
    const u64 range = (address - base_of(Space::shared)) >> shared_range_bits;
    if (range - 1 >= block.shared_spans.size()) return {{}, Space::shared, 0};
    const Span span = block.shared_spans[range - 1];
    const u64 start =
        base_of(Space::shared) + ((2 * range + 1) << (shared_range_bits - 1)) + span.start % 128;
    return {{start, span.size, block.shared.data() + span.start, &block.shadow}, Space::shared, 0};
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
           std::to_string(target.size) + " bytes" + (!target.data ? " that was freed" : target.is_read_only ? " that is read-only" : "");
}

// What a strong read is, by what becomes of its value.
INLINE Manner as_read(const Instruction & in, Manner manner) {
    if (in.dropped) return manner & ~acquiring;
    if (!(manner & acquiring && in.is_tested)) return manner;
    return (manner & ~is_volatile) | tested | (in.is_awaited ? awaited : manner & is_volatile ? flag_or_data : 0);
}

// The host has to trap to find a race, to read a flag, and to learn what a flag passes on.
void show_to_host(WarpState & warp, HostPages & pages, Mask lanes, const Access & access, u32 size,
                  bool writes) {
    const Ordering & by = warp.block->ordering;
    const Manner manner = as_read(warp.block->launch.program.code[warp.pc - 1], access.manner);
    const bool is_published = by.agent->has_system_fence || manner & releasing;
    EACH_IN(lanes, lane) {
        const u64 address = access.addresses[lane];
        if (!(manner & system_scope) || (writes ? is_published : manner & (is_volatile | flag_or_data)))
            pages.note(*by.agent, address, size, writes);
        if (manner & system_scope && writes)
            pages.note_flag(by.event(warp.index, 0, plain), lane, address, size);
    }
}

// The lanes whose value has any of these bits. Mostly none has, and that is far cheaper to tell than which.
template <class Value> INLINE Mask lanes_with(u64 bits, Value value) {
    u64 all = 0;
    EACH_LANE(lane) all |= value(lane);
    return all & bits ? lanes_where([=](u32 lane) { return value(lane) & bits; }) : 0;
}

// Calls `visit(target, lanes)` for the lanes whose first `used` bytes are in bounds, and gives the others.
template <class Visit> INLINE Mask each_target(WarpState & warp, Mask lanes, const Access & access, u32 size,
                                               u32 used, bool writes, Visit visit) {
    Block & block = *warp.block;
    const u64 * addresses = access.addresses;
    const auto fault = [&](const char * kind, u32 lane) {
        block.fault(kind, warp.pc - 1, Block::no_pc, [&] {
            return action(warp, lane, writes, size) +
                   place(target_of(warp, addresses[lane]), addresses[lane], access.space);
        });
    };
    if (const Mask misaligned = lanes & lanes_with(size - 1, [=](u32 lane) { return addresses[lane]; }))
        fault("misaligned", first(misaligned));
    Mask stray = 0;
    while (lanes) {
        const u32 lane = first(lanes);
        const Target target = target_of(warp, addresses[lane]);
        const bool is_reachable = (access.space == Space::generic || access.space == target.space) &&
                                  !(writes && (target.space == Space::param || target.is_read_only));
        if (is_reachable && target.holds(addresses[lane], used)) {
            const u64 start = target.start, last = start + target.size - used;
            const Mask inside = lanes & ~lanes_with(sign_bit, [=](u32 lane) {
                return (addresses[lane] - start) | (last - addresses[lane]);
            });
            if (block.counts_accesses && block.launch.program.code[warp.pc - 1].is_counted)
                block.grid.counts.add_access(target.space, inside, addresses, size);
            if (target.pages) show_to_host(warp, *target.pages, inside, access, used, writes);
            visit(target, inside);
            lanes &= ~inside;
        } else {
            if (!stray) fault("out-of-bounds", lane);
            if (addresses[lane] < null_bytes) warp.fail(cudaErrorIllegalAddress);
            stray |= bit.of[lane], lanes &= ~stray;
        }
    }
    if (stray && ++block.stray_accesses > most_stray_accesses) block.abandon();
    return stray;
}

// Shows the race checker `size` bytes, from `skipped` past each address.
INLINE void watch(WarpState & warp, const Target & target, Mask lanes, const Access & access, Manner manner,
                  u32 skipped, u32 size, Mask changing = 0) {
    if (!target.shadow) return;
    Block & block = *warp.block;
    u64 base = target.start - skipped;
    if (target.space == Space::shared) base -= target.data - block.shared.data(), manner &= ~block_scope;
    if (target.space == Space::shared && block.copies_in_flight)
        warp.check_destinations(lanes, access.addresses, base, size);
    if (manner & writing) block.check_store(warp, lanes);
    if (manner & acquiring && target.pages) block.grid.polls_host = true;
    if ((manner & (strong | is_volatile)) != strong) warp.locks.access(lanes);
    const Event event = block.ordering.event(warp.index, warp.pc - 1, manner);
    target.shadow->access(block.ordering, event, lanes, access.addresses, base, size, changing);
}

INLINE u64 bits_at(const char * at, u32 size) {
    u64 bits = 0;
    return memcpy(&bits, at, min(size, 8u)), bits;
}

}  // namespace

size_t WarpState::shared_offset(u64 address) {
    const Target target = target_of(*this, address);
    return target.space == Space::shared && target.holds(address, 1)
               ? target.at(address) - block->shared.data()
               : block->shared.size();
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

void Warp::check_matrix(const u64 * addresses, u32 pitch) {
    const Mask others = lanes_where([=](u32 lane) { return addresses[lane] != *addresses; });
    if (!others && *addresses % 32 == 0 && pitch % 16 == 0) return;
    state(*this).block->fault("misaligned", state(*this).pc - 1, Block::no_pc, [&] {
        return state(*this).describe(0) + " gives wmma a matrix " +
               (others            ? "that is not the one that the rest of its warp gives"
                : *addresses % 32 ? "that is not aligned to 32 bytes"
                                  : "whose rows are not a multiple of 16 bytes apart");
    });
}

template <int size> void Warp::load(const Instruction & in, Mask lanes, const Access & access, void * data) {
    struct Value {
        char bytes[size];
    };
    WarpState & warp = state(*this);
    Value * values = (Value *) data;
    const u64 * addresses = access.addresses;
    // The compiler may widen a load up to its alignment, and so past the end of a variable.
    const u32 kept = ~in.dropped & low_bits<u32>(size), used = kept ? 32 - leading_zeros(kept) : size;
    const Manner manner = as_read(in, access.manner);
    const auto read = [&](const Target & target, Mask inside) {
        const char * base = target.at(0);
        const size_t stride = target.lane_stride;
        if (inside == all_lanes && !stride) {
#pragma GCC unroll 32
            EACH_LANE(lane) values[lane] = *(const Value *) (base + addresses[lane]);
        } else {
            EACH_IN(inside, lane) values[lane] = *(const Value *) (base + addresses[lane] + lane * stride);
        }
        for (u64 rest = kept; rest;) {
            const u32 start = first(rest), length = __builtin_ctzll(~(rest >> start));
            watch(warp, target, inside, access, manner, start, length);
            rest &= ~u64(0) << (start + length);
        }
    };
    EACH_IN(each_target(warp, lanes, access, size, used, false, read), lane)
        memset(&values[lane], u8(poison), size);
}

template <int size>
void Warp::store(const Instruction &, Mask lanes, const Access & access, const void * data) {
    WarpState & warp = state(*this);
    each_target(warp, lanes, access, size, size, true, [&](const Target & target, Mask inside) {
        Mask changing = 0;
        Manner manner = access.manner | writing;
        EACH_IN(inside, lane) {
            char * to = target.at(access.addresses[lane]) + lane * target.lane_stride;
            const char * value = (const char *) data + lane * size;
            changing |= memcmp(to, value, size) ? bit.of[lane] : 0;
            memcpy(to, value, size);
            if (manner & strong) manner |= warp.locks.write(lane, to, bits_at(to, size));
        }
        warp.block->has_stored |= bool(changing);
        watch(warp, target, inside, access, manner, 0, size, changing);
    });
}

void Warp::update(const Instruction & in, Mask lanes, const Access & access, u32 size,
                  void (*change)(void *, u32, void *), void * argument) {
    WarpState & warp = state(*this);
    Manner manner = as_read(in, access.manner);
    each_target(warp, lanes, access, size, size, true, [&](const Target & target, Mask inside) {
        Mask changing = 0;
        for (Mask rest = inside, lane; rest; rest &= ~bit.of[lane]) {
            lane = next_lane(rest);
            char * at = target.at(access.addresses[lane]) + lane * target.lane_stride;
            const u64 before = bits_at(at, size), after = (change(argument, lane, at), bits_at(at, size));
            if (before == after) continue;
            warp.block->has_stored = true, changing |= bit.of[lane];
            if (manner & locking)
                warp.locks.take(lane, at, before);
            else
                manner |= warp.locks.write(lane, at, after);
        }
        const Manner unmet = (manner & acquiring ? overwriting : 0) | (changing ? 0 : accumulating);
        watch(warp, target, inside, access, (manner & ~unmet) | writing | updating, 0, size, changing);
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
