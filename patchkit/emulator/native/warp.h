// What an instruction sees of the machine: one warp, whose registers each hold a value for 32 lanes.
#pragma once

#include "numbers.h"

namespace emulator {

using Mask = u32;  // a bit for each lane, or for each warp of a block
constexpr Mask all_lanes = ~0u;
constexpr u32 poison = ~0u;  // NaN in every float type, and -1 in every integer

constexpr u32 widest_access = 32;

#define EACH_LANE(lane) for (u32 lane = 0; lane < 32; ++lane)
#define EACH_IN(mask, index) \
    for (Mask rest = (mask), index; rest && (index = first(rest), true); rest &= rest - 1)

INLINE u32 first(Mask mask) { return __builtin_ctz(mask); }
INLINE u32 count(Mask mask) { return __builtin_popcount(mask); }

struct Bits {  // a table, because compilers do not vectorize 1 << lane
    Mask of[32] = {};
    constexpr Bits() {
        for (int lane = 0; lane < 32; ++lane) of[lane] = 1u << lane;
    }
};
constexpr Bits bit;

template <class Test> INLINE Mask lanes_where(Test test) {
#ifdef __AVX2__
    typedef char Bytes __attribute__((vector_size(32)));
    alignas(32) char answers[32];
    EACH_LANE(lane) answers[lane] = -bool(test(lane));
    return __builtin_ia32_pmovmskb256(*(Bytes *) answers);
#else
    Mask mask = 0;
    EACH_LANE(lane) mask |= bit.of[lane] & -u32(bool(test(lane)));
    return mask;
#endif
}

// An address's upper bits name its window. Each allocation has one, so no stray access reaches a neighbour.
constexpr int window_bits = 40;
enum class Space { shared = 256, local, param, global, generic };  // the first three are also windows
constexpr u64 middle_of(u64 window) { return (2 * window + 1) << (window_bits - 1); }
constexpr u64 base_of(Space space) { return space < Space::global ? middle_of(u64(space)) : 0; }
constexpr bool is_in(Space space, u64 address) {
    const u64 window = address >> window_bits;
    return space == Space::global ? window - u64(Space::shared) > 2 : window == u64(space);
}

struct Operand {
    u32 is_constant, at;  // where its 32 values are, in bytes
    s64 offset;           // of an address
};

struct Warp;
struct Instruction;
using Execute = void (*)(Warp &, const Instruction &, Mask);
using Finish = void (*)(Warp &, const Instruction &, Mask, const u32 * values);

struct Instruction {
    Execute execute;
    const Operand * operands;
    s32 guard;      // where its predicate is, or -1
    Mask inverted;  // all lanes for @!p
    u32 target;     // of a branch
    u32 dropped;    // of a load or an atomic: a bit for each byte whose value nobody uses
    u32 is_tested;  // of those too: it reads a flag
    u32 is_awaited;  // and does so in a loop that only waits
    u32 location;
    u32 outcomes;    // of a comparison: the text that says that it was false. The next says true
    u32 is_counted;  // 0 for what the translator adds
    u32 is_merged;   // the compiler may have made it of the ends of two branches
};

// How memory is accessed.
using Manner = u32;
enum : Manner {
    plain = 0,
    writing = 1 << 0,
    updating = 1 << 1,  // it reads and writes in one step
    strong = 1 << 2,    // atomic, volatile, or with a memory order
    is_volatile = 1 << 3,
    block_scope = 1 << 4,  // to other blocks it is a plain access
    releasing = 1 << 5,    // it has a fence built in
    acquiring = 1 << 6,    // a strong read whose value is used
    tested = 1 << 7,
    collective = 1 << 8,  // the warp makes it as one, so it races only with other warps
    locking = 1 << 9,     // a relaxed compare-and-swap. See locks.h for this and the next two
    hidden_in_block = 1 << 10,
    hidden_in_device = 1 << 11,
    system_scope = 1 << 12,  // it is strong to the host too
    asynchronous = 1 << 13,  // a bulk copy makes it
    by_host = 1 << 14,
    uncertain = 1 << 15,  // the host's instruction may not reach this far
    read_only = 1 << 16,  // through a cache that the launch's own writes do not reach
    awaited = 1 << 17,
    flag_or_data = 1 << 18,  // a volatile read that is tested, and not awaited
    overwriting = 1 << 19,   // an atomic store, or an exchange whose result is dropped
    accumulating = 1 << 20,  // an atomic such as an addition, that changes the value
};

constexpr bool has(Manner manner, Manner all) { return (manner & all) == all; }

struct Access {
    Space space;
    Manner manner;
    u64 addresses[32];
};

enum class Geometry { d1, d2, d3, a1d, a2d, cube };  // of a texture

struct Arrival {
    u32 barrier, threads;  // 0 threads: the whole block
    bool is_aligned;       // a warp's threads must all be at one instruction
    Mask votes;
    Finish finish;  // gets the number of votes, and that of threads
};

struct Warp {
    char * files[2];  // registers, constants
    u32 index;
    Mask live;  // the lanes that have not exited
    u32 tid[3][32], ntid[3], ctaid[3], nctaid[3], dynamic_shared;
    u64 grid_workspace;

    template <class T> INLINE T * values(const Instruction & in, int operand) const {
        return (T *) (files[in.operands[operand].is_constant] + in.operands[operand].at);
    }

    template <class T> INLINE void write(const Instruction & in, int operand, Mask lanes, const T * results) {
        T * __restrict to = values<T>(in, operand);
        if (lanes == all_lanes) {
            EACH_LANE(lane) to[lane] = results[lane];
        } else {
            EACH_LANE(lane) to[lane] = lanes & bit.of[lane] ? results[lane] : to[lane];
        }
    }

    // In scheduler.cpp
    void branch(const Instruction &, Mask);
    void exit(Mask);
    void poll();  // it may be waiting for another thread, so its loop will let others run
    u64 time();
    void fail(int error);
    void lack(const Instruction &);

    void unchecked(const Instruction &, const char * lacking);  // in findings.cpp

    // In barriers.cpp
    void meet(const Instruction &, Mask, const Mask * members, const u32 * values, Finish);
    bool converge(Mask);  // false if other lanes are yet to come: the instruction then runs again with all
    void order_memory(Mask, const Mask * members);
    void fence(Mask, Manner scope);
    void launch_dependents();
    void wait_for_prerequisites(Mask);
    void wait(Mask, const Arrival &);
    void arrive(u32 barrier, u32 threads);

    // In accesses.cpp. `data` has `size` bytes for each lane.
    template <int size> void load(const Instruction &, Mask, const Access &, void * data);
    template <int size> void store(const Instruction &, Mask, const Access &, const void * data);
    void update(const Instruction &, Mask, const Access &, u32 size,
                void (*change)(void *, u32 lane, void * value), void * argument);

    void check_matrix(const u64 * addresses, u32 pitch);

    // In copies.cpp. Past `bytes_read`, a lane's destination gets zeros.
    void copy_async(const Instruction &, Mask, const Access & to, const Access & from, u32 size,
                    const u32 * bytes_read);
    void commit_copies(Mask);
    void wait_for_copies(const Instruction &, Mask, u32 groups_left);

    // In textures.cpp
    void sample(const Instruction &, Mask, Geometry, bool by_index);
    Mask on_surface(const Instruction &, Mask, int operand, u32 size, Access &);  // the lanes that go on

    // In printing.cpp
    int print(const Instruction &, u32 lane, u64 format, u64 arguments);
    void fail_assertion(const Instruction &, u32 lane, u64 message, u64 file, u32 line);
};

enum class Rounding { rn, rz, rm, rp };
void run_rounding(Rounding, void (*work)(void *), void * argument);

}  // namespace emulator
