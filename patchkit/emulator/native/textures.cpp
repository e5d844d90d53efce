// Sampling, as "Texture Fetching" in CUDA's programming guide has it.
#include "textures.h"

#include <cmath>
#include <cstring>

#include "machine.h"

namespace emulator {
namespace {

// Where each lane's handle is another's, they go one after another.
template <class Visit> void each_texture(Warp & warp, Mask lanes, const u64 * handles, Visit visit) {
    while (lanes) {
        const u64 handle = handles[first(lanes)];
        const Mask alike = lanes & lanes_where([=](u32 lane) { return handles[lane] == handle; });
        if (!textures.count(handle)) return warp.fail(cudaErrorLaunchFailure);
        visit(textures[handle], alike), lanes &= ~alike;
    }
}

// -1 is the border.
s64 index_within(s64 index, s64 size, cudaTextureAddressMode mode, bool is_normalized) {
    if (index >= 0 && index < size) return index;
    if (mode == cudaAddressModeBorder) return -1;
    if (mode == cudaAddressModeClamp || !is_normalized) return clamp<s64>(index, 0, size - 1);
    const s64 period = mode == cudaAddressModeMirror ? 2 * size : size,
              at = (index % period + period) % period;
    return at < size ? at : period - 1 - at;
}

// From a direction to a place on a face, whose number it gives.
u32 project_on_cube(f32 * at) {
    const f32 x = at[0], y = at[1], z = at[2];
    const int axis = fabs(x) > fabs(y) && fabs(x) > fabs(z) ? 0 : fabs(y) > fabs(z) ? 1 : 2;
    const u32 face = 2 * axis + (at[axis] < 0);
    const f32 size = fabs(at[axis]), across[] = {-z, z, x, x, x, -x}, down[] = {-y, -y, z, -z, -y, -y};
    return at[0] = (across[face] / size + 1) / 2, at[1] = (down[face] / size + 1) / 2, face;
}

u32 channel_of(const Texture & texture, const char * texel, u32 channel) {
    const u32 bits = texture.format.x;
    u32 value = 0;
    if (channel * bits / 8 >= texture.texel_size()) return 0;
    memcpy(&value, texel + channel * bits / 8, bits / 8);
    if (texture.format.f == cudaChannelFormatKindFloat)
        return bits == 16 ? bit_cast<u32>(Format<f16>::to_f32(value)) : value;
    const bool has_sign = texture.format.f == cudaChannelFormatKindSigned;
    if (has_sign) value = extract_field<s32>(value, 0, bits);
    if (texture.how.readMode == cudaReadModeElementType) return value;
    return bit_cast<u32>(max(f32(s32(value)) / low_bits<u32>(bits - has_sign), -1.0f));
}

template <int size = 1> void load_texels(Warp & warp, const Instruction & in, Mask lanes,
                                         const Access & where, u32 wanted, char * to) {
    if (size == wanted) return warp.load<size>(in, lanes, where, to);
    if constexpr (size < 16) load_texels<2 * size>(warp, in, lanes, where, wanted, to);
}

}  // namespace

// 4 results, the handle, the layer if it has layers, and the coordinates
void Warp::sample(const Instruction & in, Mask all, Geometry geometry, bool by_index) {
    const bool has_layers = geometry == Geometry::a1d || geometry == Geometry::a2d,
               is_cube = geometry == Geometry::cube;
    const u32 axes = geometry == Geometry::d1 || geometry == Geometry::a1d ? 1
                     : geometry == Geometry::d3                            ? 3
                                                                           : 2;
    u32 results[4][32] = {};
    each_texture(*this, all, values<u64>(in, 4), [&](const Texture & texture, Mask lanes) {
        const cudaTextureDesc & how = texture.how;
        const bool blends = how.filterMode == cudaFilterModeLinear && !by_index;
        const s64 sizes[] = {s64(texture.extent.width), s64(texture.extent.height),
                             s64(texture.extent.depth)};
        s64 corners[32][3] = {};
        f32 fractions[32][3] = {};
        EACH_IN(lanes, lane) {
            f32 at[3] = {};
            for (u32 axis = 0; axis < axes + is_cube; ++axis)
                at[axis] = values<f32>(in, 5 + has_layers + axis)[lane];
            corners[lane][2] = is_cube      ? project_on_cube(at)
                               : has_layers ? min<s64>(values<u32>(in, 5)[lane], sizes[2] - 1)
                                            : 0;
            for (u32 axis = 0; axis < axes; ++axis) {
                const f64 scaled = how.normalizedCoords || is_cube ? f64(at[axis]) * sizes[axis] : at[axis];
                const f64 x = scaled != scaled ? 0 : clamp(scaled - 0.5 * blends, -1e15, 1e15),
                          whole = std::floor(x);
                corners[lane][axis] = by_index ? bit_cast<s32>(at[axis]) : s64(whole);
                fractions[lane][axis] = rint((x - whole) * 256) / 256;  // a weight has 8 bits
            }
        }
        for (u32 corner = 0; corner < (blends ? 1u << axes : 1); ++corner) {
            Access where = {Space::global, read_only, {}};
            Mask weighed = 0, inside = 0;
            f32 weights[32];
            EACH_IN(lanes, lane) {
                s64 at[3] = {0, 0, corners[lane][2]};
                weights[lane] = 1;
                for (u32 axis = 0; axis < axes; ++axis) {
                    const bool is_next = corner >> axis & 1;
                    const auto mode = is_cube ? cudaAddressModeClamp : how.addressMode[axis];
                    at[axis] =
                        index_within(corners[lane][axis] + is_next, sizes[axis], mode, how.normalizedCoords);
                    if (blends) weights[lane] *= is_next ? fractions[lane][axis] : 1 - fractions[lane][axis];
                }
                weighed |= weights[lane] ? bit.of[lane] : 0,
                    inside |= (at[0] | at[1] | at[2]) >= 0 ? bit.of[lane] : 0;
                where.addresses[lane] = u64(texture.start) + (at[2] * sizes[1] + at[1]) * texture.pitch +
                                        at[0] * texture.texel_size();
            }
            char texels[32 * 16];
            load_texels(*this, in, weighed & inside, where, texture.texel_size(), texels);
            EACH_IN(weighed & inside, lane)
                for (u32 channel = 0; channel < 4; ++channel) {
                    const u32 value = channel_of(texture, texels + lane * texture.texel_size(), channel);
                    u32 & sum = results[channel][lane];
                    sum = blends ? bit_cast<u32>(bit_cast<f32>(sum) + weights[lane] * bit_cast<f32>(value))
                                 : value;
                }
        }
    });
    for (int channel = 0; channel < 4; ++channel) write(in, channel, all, results[channel]);
}

// The handle, the byte in the row, and the row. Outside the surface, it traps.
Mask Warp::on_surface(const Instruction & in, Mask all, int operand, u32 size, Access & where) {
    const u32 *x = values<u32>(in, operand + 1), *y = values<u32>(in, operand + 2);
    each_texture(*this, all, values<u64>(in, operand), [&](const Texture & it, Mask lanes) {
        EACH_IN(lanes, lane) {
            if (u64(x[lane]) + size > it.extent.width * it.texel_size() || y[lane] >= it.extent.height)
                return fail(cudaErrorLaunchFailure);
            where.addresses[lane] = u64(it.start) + y[lane] * it.pitch + x[lane];
        }
    });
    return all & live;
}

}  // namespace emulator
