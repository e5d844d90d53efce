// A lock needs a fence after it is taken. Its first owner has nobody to race with, so clocks alone would see
// the lack only if the owners came in another order. Here, such an owner passes nothing on when it unlocks.
#pragma once

#include <initializer_list>

#include "warp.h"

namespace emulator {

// Those that the lanes of a warp have taken with a relaxed compare-and-swap.
class Locks {
  public:
    void take(u32 lane, const char * at, u64 unlocked) {
        held[lane] = {at, unlocked};
        for (Scope * scope : {&block, &device})
            scope->unfenced |= bit.of[lane], scope->exposed &= ~bit.of[lane];
    }

    void fence(Mask lanes, bool is_in_block) {
        block.unfenced &= ~lanes, device.unfenced &= is_in_block ? all_lanes : ~lanes;
    }

    void access(Mask lanes) {
        block.exposed |= block.unfenced & lanes, device.exposed |= device.unfenced & lanes;
    }

    // For any other strong write. To unlock is to put back the value that was there.
    Manner write(u32 lane, const char * at, u64 value) {
        if (held[lane].at != at) return plain;
        held[lane].at = nullptr;
        if (value != held[lane].unlocked) return plain;
        return (block.exposed >> lane & 1) * hidden_in_block |
               (device.exposed >> lane & 1) * hidden_in_device;
    }

  private:
    struct Lock {
        const char * at;
        u64 unlocked;
    };

    struct Scope {
        Mask unfenced, exposed;  // the lanes that have had no such fence yet, and that have gone on without
    };

    Lock held[32] = {};
    Scope block = {}, device = {};
};

}  // namespace emulator
