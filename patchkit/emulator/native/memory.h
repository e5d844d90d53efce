// The device's memory. Its addresses mean nothing to the host, as on a real GPU. None is used twice, so that a
// stale pointer shows, unless the settings ask for that, so that a stale cache does.
#pragma once

#include <string>

#include "warp.h"

namespace emulator {

class HostPages;
class Shadow;

struct Region {
    u64 start = 0, size = 0;
    char * data = nullptr;  // null once it is freed
    Shadow * shadow = nullptr;
    HostPages * pages = nullptr;  // if it is the host's memory
    bool is_sparse = false;       // hardly any of it is touched, so it does not count as used
    bool is_read_only = false;    // to kernels

    bool holds(u64 address, u64 bytes) const {
        return data && bytes <= size && address - start <= size - bytes;
    }
    char * at(u64 address) const { return data + (address - start); }
};

namespace memory {

u64 total();
u64 available();
u64 allocate(size_t size);  // full of poison; 0 if there is no room
u64 allocate_variable(size_t size, const std::string & initial = "", bool is_read_only = false);  // the rest is zeros
bool release(u64 address);
void release_all();

// The host's memory, where kernels may use it.
void pin(void * data, size_t size, bool is_ours, bool is_read_only = false);
void unpin(void * data);
void copy_pinned();  // in a fork, which would share it

bool is_on_device(u64 address);
Region find(u64 address);  // the allocation that it is in or near, or an empty region

}  // namespace memory
}  // namespace emulator
