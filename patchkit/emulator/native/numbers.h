// PTX's types, and the arithmetic that C++ lacks. It includes nothing, so that instructions compile quickly.
#pragma once

namespace emulator {

using u8 = __UINT8_TYPE__;
using u16 = __UINT16_TYPE__;
using u32 = __UINT32_TYPE__;
using u64 = __UINT64_TYPE__;
using s8 = __INT8_TYPE__;
using s16 = __INT16_TYPE__;
using s32 = __INT32_TYPE__;
using s64 = __INT64_TYPE__;
using size_t = __SIZE_TYPE__;
using u128 = unsigned __int128;
using s128 = __int128;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using f32 = float;
using f64 = double;
struct pred {};
struct f16 {};
struct bf16 {};
struct tf32 {};

#define INLINE inline __attribute__((always_inline))

template <class To, class From> INLINE To bit_cast(From from) { return __builtin_bit_cast(To, from); }
template <class T> constexpr u32 width = 8 * sizeof(T);
template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr T highest = T(~u64(0) >> (64 - width<T> + is_signed<T>) );
template <class T> constexpr T lowest = T(~highest<T>);
template <class T> INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T max(T a, T b) { return b > a ? b : a; }
template <class T> INLINE T clamp(T x, T low, T high) { return min(max(x, low), high); }
constexpr f64 power_of_two(int n) { return n ? power_of_two(n / 2) * power_of_two(n / 2) * (1 + n % 2) : 1; }

#define FROM_LIBM(name)                                       \
    INLINE f32 name(f32 x) { return __builtin_##name##f(x); } \
    INLINE f64 name(f64 x) { return __builtin_##name(x); }
FROM_LIBM(fabs)
FROM_LIBM(rint)
FROM_LIBM(sqrt)
FROM_LIBM(exp2)
FROM_LIBM(log2)
FROM_LIBM(sin)
FROM_LIBM(cos)
FROM_LIBM(tanh)
INLINE f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
INLINE f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
INLINE f32 copysign(f32 x, f32 sign) { return __builtin_copysignf(x, sign); }
INLINE f64 copysign(f64 x, f64 sign) { return __builtin_copysign(x, sign); }
constexpr f64 infinity = __builtin_inf();

// How a type's bits in a register become a value to compute with, and back.

template <class T> struct Format {
    using Value = T;
    static INLINE T unpack(u64 bits) { return T(bits); }
    static INLINE T pack(T value) { return value; }
};

template <> struct Format<pred> {
    using Value = u32;
    static INLINE u32 unpack(u32 bits) { return bits & 1; }
    static INLINE u32 pack(u32 value) { return value & 1; }
};

template <class Bits, int exponent_bits, int fraction_bits> struct Fields {
    static constexpr Bits sign = Bits(1) << (exponent_bits + fraction_bits), nan = sign - 1;
    static constexpr Bits exponent = sign - (Bits(1) << fraction_bits);
    static INLINE Bits flush(Bits bits) { return bits & exponent ? bits : bits & sign; }
};

template <> struct Format<f32> : Fields<u32, 8, 23> {
    using Value = f32;
    static INLINE f32 unpack(u32 bits) { return bit_cast<f32>(bits); }
    static INLINE u32 pack(f32 value) { return value != value ? nan : bit_cast<u32>(value); }
};

template <> struct Format<f64> : Fields<u64, 11, 52> {
    using Value = f64;
    static INLINE f64 unpack(u64 bits) { return bit_cast<f64>(bits); }
    static INLINE u64 pack(f64 value) { return bit_cast<u64>(value); }
};

// A 16-bit float is computed as a double, and rounded once, in the thread's rounding mode.
template <int exponent_bits, int fraction_bits> struct Narrow : Fields<u32, exponent_bits, fraction_bits> {
    using Value = f64;
    using Base = Fields<u32, exponent_bits, fraction_bits>;
    static constexpr int bias = (1 << (exponent_bits - 1)) - 1;
    static constexpr f64 smallest_normal = 1 / power_of_two(bias - 1);
    static constexpr f64 steps = power_of_two(fraction_bits), overflows = power_of_two(1023 - bias);

    static INLINE f32 to_f32(u32 bits) {
        constexpr f32 rebias = power_of_two(127 - bias);
        const u32 shifted = (bits & Base::nan) << (23 - fraction_bits);
        const bool is_finite = (bits & Base::exponent) != Base::exponent;
        const u32 size = is_finite ? bit_cast<u32>(bit_cast<f32>(shifted) * rebias) : shifted | 0x7f800000;
        return bit_cast<f32>(size | (bits & Base::sign) << 16);
    }

    static INLINE f64 unpack(u32 bits) { return to_f32(bits); }

    static INLINE u32 pack(f64 value) {
        const u64 binade = bit_cast<u64>(max(fabs(value), smallest_normal)) & Format<f64>::exponent;
        const f64 step = bit_cast<f64>(binade) * (1 / steps), count = rint(value / step);
        const u32 size = ((u32(binade >> 52) - (1024 - bias)) << fraction_bits) + s32(fabs(count));
        // Scaled so, a double overflows where this type does: to infinity, or in some modes to the largest
        // number.
        const bool is_infinite = fabs(value) == infinity || fabs(count * step * overflows) == infinity;
        const u32 rounded = is_infinite ? Base::exponent : min(size, Base::exponent - 1);
        return value != value ? Base::nan : rounded | (u32(bit_cast<u64>(value) >> 48) & Base::sign);
    }
};

template <> struct Format<f16> : Narrow<5, 10> {};
template <> struct Format<bf16> : Narrow<8, 7> {};

// To f16, whose exponent has one more bit, and a bias of 8 more. It has no infinity.
INLINE u32 from_e4m3(u8 bits) {
    using F = Format<f16>;
    return (bits & 127) == 127 ? F::nan : F::pack(F::unpack((bits & 128) << 8 | (bits & 127) << 7) * 256);
}

INLINE u32 from_e5m2(u8 bits) { return (bits & 127) > 124 ? Format<f16>::nan : bits << 8; }

// To the nearest finite value of a byte with this many bits of fraction.
INLINE u32 to_f8(f32 x, int fraction_bits, f32 largest) {
    if (x != x) return 127;
    const int least = 2 - (1 << (6 - fraction_bits));  // the exponent of the smallest normal number
    const f32 size = min(fabs(x), largest);
    const int exponent = max(int(bit_cast<u32>(size) >> 23) - 127, least);
    const u32 steps = rint(__builtin_ldexpf(size, fraction_bits - exponent));
    return bit_cast<u32>(x) >> 31 << 7 | (((exponent - least) << fraction_bits) + steps);
}

// Integers

template <class T> INLINE T saturate(s128 x) { return T(clamp<s128>(x, lowest<T>, highest<T>)); }
template <class T> INLINE T high_half(T a, T b) {
    if constexpr (width<T> < 64) return T(u64(a) * u64(b) >> width<T>);
    return T(u128(a) * u128(b) >> 64);
}

// The ISA leaves division by zero open. These give all ones, and never trap.
template <class T> INLINE T quotient(T a, T b) {
    return !b ? T(-1) : is_signed<T> && b == T(-1) ? -a : a / b;
}
template <class T> INLINE T remainder(T a, T b) {
    return !b ? T(-1) : is_signed<T> && b == T(-1) ? 0 : a % b;
}

template <class T> INLINE T shift_left(T a, u32 n) { return n < width<T> ? T(a << n % width<T>) : 0; }
template <class T> INLINE T shift_right(T a, u32 n) {
    return n < width<T> || is_signed<T> ? T(a >> min(n, width<T> - 1)) : 0;
}
template <class T> INLINE T low_bits(u32 count) { return ~shift_left(T(-1), count); }

template <class T> INLINE u32 leading_zeros(T a) {
    return a ? __builtin_clzll(a) - (64 - width<T>) : width<T>;
}

template <class T> INLINE u32 highest_bit(T a, bool as_shift) {
    const u32 zeros = leading_zeros(u64(a < 0 ? ~a : a));
    return zeros == 64 ? ~0u : as_shift ? zeros - (64 - width<T>) : 63 - zeros;
}

template <class T> INLINE T reverse_bits(T a) {
    T reversed = 0;
    for (u32 i = 0; i < width<T>; ++i) reversed = reversed << 1 | (a >> i & 1);
    return reversed;
}

template <class T> INLINE T extract_field(T a, u32 start, u32 length) {
    const T field = shift_right(a, start) & low_bits<T>(length);
    const bool is_negative = is_signed<T> && length && shift_right(field, length - 1) & 1;
    return is_negative ? field | ~low_bits<T>(length) : field;
}

template <class T> INLINE T insert_field(T field, T into, u32 start, u32 length) {
    const T mask = shift_left(low_bits<T>(length), start);
    return (into & ~mask) | (shift_left(field, start) & mask);
}

INLINE u32 permute(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
        const u32 byte = (selectors & 4 ? high : low) >> 8 * (selectors & 3) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

INLINE u32 look_up(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int i = 0; i < 8; ++i)
        result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

// Part `index` of a word, with its sign if T has one.
template <int bits, class T> INLINE u32 part(T word, int index) {
    return T(u32(word) << (32 - bits - bits * index)) >> (32 - bits);
}

template <int a_bits, class A, class B> INLINE u32 dot(A a, B b, int first_byte) {
    u32 sum = 0;
    for (int i = 0; i < 32 / a_bits; ++i) sum += part<a_bits>(a, i) * part<8>(b, first_byte + i);
    return sum;
}

INLINE u32 byte_distances(u32 a, u32 b) {
    u32 sum = 0;
    for (int i = 0; i < 4; ++i) sum += __builtin_abs(s32(part<8>(a, i)) - s32(part<8>(b, i)));
    return sum;
}

// Floats

template <class F> INLINE F saturate_float(F x) { return x > 0 ? min(x, F(1)) : 0; }
template <class F> INLINE F relu(F x) { return x <= 0 ? 0 : x; }

// NaN loses, and -0 is below +0.
template <class F> INLINE F float_min(F a, F b) {
    return b != b || a < b || (a == b && copysign(F(1), a) < 0) ? a : b;
}
template <class F> INLINE F float_max(F a, F b) { return -float_min(-a, -b); }

INLINE f32 approximate_quotient(f32 a, f32 b) { return fabs(b) > 0x1p126f ? a * copysign(0.0f, b) : a / b; }

// For 16-bit floats. An inexact sum is made odd, so that rounding it again gives what one rounding would.
INLINE f64 narrow_fma(f64 a, f64 b, f64 c) {
    const f64 product = a * b, sum = product + c, taken = sum - product;
    const f64 lost = (product - (sum - taken)) + (c - taken);
    const u64 bits = bit_cast<u64>(sum);
    return lost < 0 || lost > 0 ? bit_cast<f64>((bits - ((lost < 0) != (sum < 0))) | 1) : sum;
}

// The ISA gives 0 for NaN, except from f64 or to 64 bits, where it gives the top bit.
template <class T, class F> INLINE T to_integer(F x, bool from_f64) {
    const F whole = rint(x), above = F(highest<T> / 2 + 1) * 2;
    if (x != x) return from_f64 || width<T> == 64 ? T(u64(1) << (width<T> - 1)) : 0;
    return whole >= above ? highest<T> : whole <= F(lowest<T>) ? lowest<T> : T(whole);
}

INLINE u32 to_tf32(f32 x) { return (x != x ? ~0u >> 1 : bit_cast<u32>(x) + 0x1000) & ~0x1fffu; }

namespace compare {
#define COMPARISON(name, holds) \
    template <class T> INLINE bool name(T a, T b) { return holds; }
COMPARISON(eq, a == b)
COMPARISON(ne, (a < b) | (a > b))
COMPARISON(lt, a < b)
COMPARISON(le, a <= b)
COMPARISON(gt, a > b)
COMPARISON(ge, a >= b)
COMPARISON(lo, a < b)
COMPARISON(ls, a <= b)
COMPARISON(hi, a > b)
COMPARISON(hs, a >= b)
COMPARISON(equ, !ne(a, b))
COMPARISON(neu, a != b)
COMPARISON(ltu, !(a >= b))
COMPARISON(leu, !(a > b))
COMPARISON(gtu, !(a <= b))
COMPARISON(geu, !(a < b))
COMPARISON(nan, (a != a) | (b != b))
COMPARISON(num, !nan(a, b))
}  // namespace compare

}  // namespace emulator
