// The instructions that are more than a formula for each lane: memory, exchange within a warp, and matrices.
#pragma once

#include "asynchronous.h"
#include "warp.h"

namespace emulator {

template <bool is_wide> struct Word { using Type = u32; };
template <> struct Word<true> { using Type = u64; };
template <class T> using Register = typename Word<sizeof(T) == 8>::Type;

// The compiler must not move arithmetic across a change of the mode, so the work is a call that it cannot see
// into.
template <class Work> INLINE void rounding(Rounding mode, Work work) {
    run_rounding(
        mode, [](void * it) { (*(Work *) it)(); }, &work);
}

// d..., a...: the two vectors may overlap.
template <class T, int n> INLINE void move(Warp & warp, const Instruction & in, Mask lanes) {
    T values[n][32];
    for (int i = 0; i < n; ++i) __builtin_memcpy(values[i], warp.values<T>(in, n + i), sizeof values[i]);
    for (int i = 0; i < n; ++i) warp.write(in, i, lanes, values[i]);
}

// Memory

template <Space space> INLINE Access access(Warp & warp, const Instruction & in, int operand, Manner manner) {
    using Address = typename Word<space != Space::shared>::Type;
    const Address *bases = warp.values<Address>(in, operand), offset = in.operands[operand].offset;
    Access access;
    access.space = space, access.manner = manner;
    EACH_LANE(lane) access.addresses[lane] = base_of(space) + Address(bases[lane] + offset);
    return access;
}

template <Space space, class T, int n>
INLINE void load(Warp & warp, const Instruction & in, Mask lanes, Manner manner) {
    T data[32][n];
    warp.load<sizeof data[0]>(
        in, lanes, access<space>(warp, in, n, manner & strong ? manner | acquiring : manner), data);
    Register<T> results[n][32];
    EACH_LANE(lane)
        for (int i = 0; i < n; ++i) results[i][lane] = data[lane][i];
    for (int i = 0; i < n; ++i) warp.write(in, i, lanes, results[i]);
    if (manner & strong) warp.poll();
}

template <Space space, class T, int n>
INLINE void store(Warp & warp, const Instruction & in, Mask lanes, Manner manner) {
    T data[32][n];
    EACH_LANE(lane)
        for (int i = 0; i < n; ++i) data[lane][i] = T(warp.values<Register<T>>(in, 1 + i)[lane]);
    warp.store<sizeof data[0]>(in, lanes, access<space>(warp, in, 0, manner), data);
}

template <Space space, class T, int results, int sources, class Update>
INLINE void atomic(Warp & warp, const Instruction & in, Mask lanes, Manner manner, Update update) {
    const Access where = access<space>(warp, in, results, results ? manner | acquiring : manner);
    const auto b = warp.values<Register<T>>(in, results + 1),
               c = warp.values<Register<T>>(in, results + sources);
    Register<T> before[32];
    EACH_LANE(lane) before[lane] = T(~u64(0));
    auto change = [&](u32 lane, T & value) {
        before[lane] = value;
        value = update(value, T(b[lane]), T(c[lane]), is_in(Space::shared, where.addresses[lane]));
    };
    const auto call = [](void * it, u32 lane, void * value) {
        (*(decltype(change) *) it)(lane, *(T *) value);
    };
    warp.update(in, lanes, where, sizeof(T), call, &change);
    if (results && !in.dropped) warp.write(in, 0, lanes, before), warp.poll();
}

// handle, x, y, b...
template <class T, int n> INLINE void store_to_surface(Warp & warp, const Instruction & in, Mask lanes) {
    T data[32][n];
    Access where = {Space::global, plain};
    EACH_LANE(lane)
        for (int i = 0; i < n; ++i) data[lane][i] = T(warp.values<Register<T>>(in, 3 + i)[lane]);
    warp.store<sizeof data[0]>(in, warp.on_surface(in, lanes, 0, sizeof data[0], where), where, data);
}

// to, from, size, and perhaps how much of that to read
INLINE void copy_async(Warp & warp, const Instruction & in, Mask lanes, int last_operand) {
    const Access to = access<Space::shared>(warp, in, 0, plain),
                 from = access<Space::global>(warp, in, 1, plain);
    warp.copy_async(in, lanes, to, from, *warp.values<u32>(in, 2), warp.values<u32>(in, last_operand));
}

template <class T, class B> INLINE B add_bits(B a, B b, bool flushes = false) {
    using F = Format<T>;
    const auto flush = [=](B bits) { return flushes ? B(F::flush(bits)) : bits; };
    return flush(F::pack(F::unpack(flush(a)) + F::unpack(flush(b))));
}

// Exchange within a warp

enum class Shuffle { up, down, bfly, idx };

template <Shuffle mode>
void finish_shuffle(Warp & warp, const Instruction & in, Mask lanes, const u32 * values) {
    const u32 *b = warp.values<u32>(in, 3), *c = warp.values<u32>(in, 4), *members = warp.values<u32>(in, 5);
    u32 sources[32], in_range[32], results[32];
    EACH_LANE(lane) {
        const s32 self = lane, step = b[lane] & 31, segment = c[lane] >> 8 & 31;
        const s32 limit = (self & segment) | (c[lane] & 31 & ~segment);
        const s32 source = mode == Shuffle::up     ? self - step
                           : mode == Shuffle::down ? self + step
                           : mode == Shuffle::bfly ? self ^ step
                                                   : (self & segment) | (step & ~segment);
        in_range[lane] = mode == Shuffle::up ? source >= limit : source <= limit;
        sources[lane] = in_range[lane] ? source : self;
    }
    // What a lane gets from one that takes no part is undefined.
    const Mask unanswered = lanes_where([&](u32 lane) { return ~(members[lane] & warp.live) >> sources[lane] & 1; });
    EACH_LANE(lane) results[lane] = values[sources[lane]] | (unanswered & bit.of[lane] ? ~0u : 0);
    if (unanswered & lanes) warp.unchecked(in, "a way to tell whether a shuffle's value from an absent lane is used");
    warp.write(in, 0, lanes, results);
    warp.write(in, 1, lanes, in_range);
}

// d, a, members: each lane's result is `combine(lane, the members that are there, all lanes' values)`.
template <class Combine>
INLINE void collect(Warp & warp, const Instruction & in, Mask lanes, Combine combine) {
    static const Combine kept = combine;
    const Finish finish = [](Warp & warp, const Instruction & in, Mask lanes, const u32 * values) {
        u32 results[32] = {};
        EACH_IN(lanes, lane) results[lane] = kept(lane, warp.values<Mask>(in, 2)[lane] & warp.live, values);
        warp.write(in, 0, lanes, results);
    };
    warp.meet(in, lanes, warp.values<Mask>(in, 2), warp.values<u32>(in, 1), finish);
}

INLINE Mask ballot(const u32 * predicates) {
    return lanes_where([=](u32 lane) { return predicates[lane] & 1; });
}

INLINE Mask equal_to(u32 value, const u32 * values) {
    return lanes_where([=](u32 lane) { return values[lane] == value; });
}

template <class T, class Combine> INLINE u32 reduce(Mask members, const u32 * values, Combine combine) {
    T result = values[first(members)];
    EACH_IN(members &(members - 1), lane) result = combine(result, T(values[lane]));
    return result;
}

inline void finish_warp_barrier(Warp & warp, const Instruction & in, Mask lanes, const u32 *) {
    warp.order_memory(lanes, warp.values<Mask>(in, 0));
}

// Barriers of a block

enum class Tally { popc, all, any };

template <Tally tally>
void finish_tally(Warp & warp, const Instruction & in, Mask lanes, const u32 * counts) {
    u32 results[32];
    const u32 votes = counts[0], threads = counts[1];
    EACH_LANE(lane)
        results[lane] = tally == Tally::popc ? votes : tally == Tally::all ? votes == threads : votes > 0;
    warp.write(in, 0, lanes, results);
}

// Matrices. Each group of four lanes holds a row of every 8 by 8 tile.

INLINE void write_tile(Warp & warp, const Instruction & in, int operand, const u16 (*rows)[8],
                       bool transposes) {
    u32 results[32];
    EACH_LANE(lane) {
        const u32 row = lane / 4, column = lane % 4 * 2;
        results[lane] = transposes ? rows[column][row] | rows[column + 1][row] << 16
                                   : rows[row][column] | rows[row][column + 1] << 16;
    }
    warp.write(in, operand, warp.live, results);
}

template <Space space, int tiles>
INLINE void load_matrix(Warp & warp, const Instruction & in, bool transposes) {
    u16 rows[32][8];
    warp.load<16>(in, low_bits<Mask>(8 * tiles), access<space>(warp, in, tiles, collective), rows);
    for (int tile = 0; tile < tiles; ++tile) write_tile(warp, in, tile, rows + 8 * tile, transposes);
}

INLINE void transpose_matrix(Warp & warp, const Instruction & in) {
    write_tile(warp, in, 0, (const u16(*)[8]) warp.values<u32>(in, 1), true);
}

// Value `index` of those that a register packs.
template <class T> struct Packed {
    static constexpr int count = 4 / sizeof(T);
    static INLINE s32 get(u32 word, int index) { return T(word >> width<T> * index); }
    static INLINE u32 put(s32 value, int) { return value; }
};
template <class T> struct PackedNarrow {
    static constexpr int count = 2;
    static INLINE f32 get(u32 word, int index) { return Format<T>::to_f32(word >> 16 * index); }
    static INLINE u32 put(f32 value, int index) { return Format<T>::pack(value) << 16 * index; }
};
template <u32 kept> struct PackedFloat {
    static constexpr int count = 1;
    static INLINE f32 get(u32 word, int) { return bit_cast<f32>(word & kept); }
    static INLINE u32 put(f32 value, int) { return Format<f32>::pack(value); }
};
template <> struct Packed<f16> : PackedNarrow<f16> {};
template <> struct Packed<bf16> : PackedNarrow<bf16> {};
template <> struct Packed<f32> : PackedFloat<~0u> {};
template <> struct Packed<tf32> : PackedFloat<~0x1fffu> {};

// D = A B + C, for A of m by k and B of k by 8.
template <int m, int k, class D, class A, class B>
INLINE void multiply_matrices(Warp & warp, const Instruction & in) {
    using Sum = decltype(Packed<D>::get(0, 0));
    constexpr int packed = Packed<A>::count, span = 4 * packed, sums_packed = Packed<D>::count;
    constexpr int d_registers = m / 4 / sums_packed, a_registers = m / 8 * k / span, b_registers = k / span;
    Sum a[m][k], b[k][8], sums[m][8];
    int operand = d_registers;
    for (int i = 0; i < a_registers; ++i) {
        const u32 * words = warp.values<u32>(in, operand++);
        for (int row = 0; row < 8; ++row)
            for (int j = 0; j < span; ++j)
                a[i % (m / 8) * 8 + row][i / (m / 8) * span + j] =
                    Packed<A>::get(words[4 * row + j / packed], j % packed);
    }
    for (int i = 0; i < b_registers; ++i) {
        const u32 * words = warp.values<u32>(in, operand++);
        for (int j = 0; j < span; ++j)
            for (int column = 0; column < 8; ++column)
                b[i * span + j][column] = Packed<B>::get(words[4 * column + j / packed], j % packed);
    }
    const auto sum_of = [&](u32 lane, int i) -> Sum & {
        return sums[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2];
    };
    for (int i = 0; i < m / 4; ++i) {
        const u32 * words = warp.values<u32>(in, operand + i / sums_packed);
        EACH_LANE(lane) sum_of(lane, i) = Packed<D>::get(words[lane], i % sums_packed);
    }
    typedef Sum Row __attribute__((vector_size(8 * sizeof(Sum)), aligned(alignof(Sum))));
    for (int j = 0; j < k; ++j)
        for (int row = 0; row < m; ++row) *(Row *) sums[row] += a[row][j] * *(Row *) b[j];
    u32 results[d_registers][32] = {};
    for (int i = 0; i < m / 4; ++i)
        EACH_LANE(lane) results[i / sums_packed][lane] |= Packed<D>::put(sum_of(lane, i), i % sums_packed);
    for (int i = 0; i < d_registers; ++i) warp.write(in, i, warp.live, results[i]);
}

// Calls into the runtime

template <class T> INLINE void read_time(Warp & warp, const Instruction & in, Mask lanes) {
    T results[32];
    const T time = warp.time();
    EACH_LANE(lane) results[lane] = time;
    warp.write(in, 0, lanes, results);
}

INLINE void print(Warp & warp, const Instruction & in, Mask lanes) {
    u32 results[32] = {};
    EACH_IN(lanes, lane)
        results[lane] = warp.print(in, lane, warp.values<u64>(in, 1)[lane], warp.values<u64>(in, 2)[lane]);
    warp.write(in, 0, lanes, results);
}

INLINE void fail_assertion(Warp & warp, const Instruction & in, u32 lane) {
    const u64 message = warp.values<u64>(in, 0)[lane], file = warp.values<u64>(in, 1)[lane];
    warp.fail_assertion(in, lane, message, file, warp.values<u32>(in, 2)[lane]);
}

}  // namespace emulator
