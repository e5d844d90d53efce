// wmma. The ISA leaves open which lane holds which element of a fragment. Here they are dealt out to the
// lanes row by row, and again from the start if there is room.
#pragma once

#include "operations.h"

namespace emulator::wmma {

enum Layout { row, col };

template <int height, int length> struct Matrix {
    static constexpr u32 size = height * length;

    template <Space space, class T> static INLINE Access slot(Warp & warp, const Instruction & in,
                                                              int operand, Layout layout, u32 stride, u32 n) {
        Access where = access<space>(warp, in, operand, collective);
        if (!n) warp.check_matrix(where.addresses, sizeof(T) * stride);
        EACH_LANE(lane) {
            const u64 index = (32 * n + lane) % size, y = index / length, x = index % length;
            where.addresses[lane] += sizeof(T) * (layout == row ? y * stride + x : x * stride + y);
        }
        return where;
    }

    // d..., address, stride
    template <Space space, class T, int registers>
    static INLINE void load(Warp & warp, const Instruction & in, Layout layout) {
        constexpr u32 packed = 4 / sizeof(T);
        const u32 stride = *warp.values<u32>(in, registers + 1);
        u32 results[registers][32] = {};
        for (u32 n = 0; n < registers * packed; ++n) {
            T data[32];
            warp.load<sizeof(T)>(in, all_lanes, slot<space, T>(warp, in, registers, layout, stride, n), data);
            EACH_LANE(lane) results[n / packed][lane] |= u32(data[lane]) << n % packed * 16;
        }
        for (int i = 0; i < registers; ++i) warp.write(in, i, all_lanes, results[i]);
    }

    // address, d..., stride
    template <Space space, class T, int registers>
    static INLINE void store(Warp & warp, const Instruction & in, Layout layout) {
        constexpr u32 packed = 4 / sizeof(T);
        const u32 stride = *warp.values<u32>(in, registers + 1);
        for (u32 n = 0; n < registers * packed; ++n) {
            T data[32];
            EACH_LANE(lane) data[lane] = warp.values<u32>(in, 1 + n / packed)[lane] >> n % packed * 16;
            warp.store<sizeof(T)>(in, all_lanes, slot<space, T>(warp, in, 0, layout, stride, n), data);
        }
    }

    template <class T> static INLINE void unpack(Warp & warp, const Instruction & in, int operand, f32 * to) {
        constexpr u32 packed = Packed<T>::count;
        for (u32 n = 0; n < size / 32; ++n)
            EACH_LANE(lane)
                to[32 * n + lane] =
                    Packed<T>::get(warp.values<u32>(in, operand + n / packed)[lane], n % packed);
    }
};

template <int m, int n, int k> struct Shape {
    using A = Matrix<m, k>;
    using B = Matrix<k, n>;
    using C = Matrix<m, n>;

    // d..., a..., b..., c...
    template <class D> static INLINE void multiply(Warp & warp, const Instruction & in) {
        constexpr u32 packed = Packed<D>::count, registers = 8 / packed;
        f32 a[m * k], b[k * n], sums[m * n];
        A::template unpack<f16>(warp, in, registers, a);
        B::template unpack<f16>(warp, in, registers + 8, b);
        C::template unpack<D>(warp, in, registers + 16, sums);
        for (int y = 0; y < m; ++y)
            for (int j = 0; j < k; ++j)
                for (int x = 0; x < n; ++x) sums[y * n + x] += a[y * k + j] * b[j * n + x];
        u32 results[registers][32] = {};
        for (u32 i = 0; i < 8; ++i)
            EACH_LANE(lane) results[i / packed][lane] |= Packed<D>::put(sums[32 * i + lane], i % packed);
        for (u32 i = 0; i < registers; ++i) warp.write(in, i, all_lanes, results[i]);
    }
};

using m16n16k16 = Shape<16, 16, 16>;
using m8n32k16 = Shape<8, 32, 16>;
using m32n8k16 = Shape<32, 8, 16>;

}  // namespace emulator::wmma
