// What a launch costs, in terms that do not depend on the machine that emulates it.
#pragma once

#include "warp.h"

namespace emulator {

struct Counts {
    u64 instructions = 0;    // of PTX, once for each warp that comes to one
    u64 sectors = 0;         // the 32-byte pieces of global memory that each warp's access touches
    u64 bank_conflicts = 0;  // the further passes that an access to shared memory needs
    u64 barriers = 0;        // once for each warp that waits at one of its block's

    void add(const Counts &);
    void add_access(Space, Mask lanes, const u64 * addresses, u32 size);
};

}  // namespace emulator
