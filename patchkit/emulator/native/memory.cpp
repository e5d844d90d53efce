#include "memory.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "host_pages.h"
#include "races.h"
#include "report.h"

namespace emulator::memory {
namespace {

constexpr u64 first_window = u64(Space::global), last_window = ~u64(0) >> (window_bits + 1);

// They are never destroyed, since the program's destructors may free memory.
std::vector<Region> & allocations = *new std::vector<Region>;
std::map<u64, Region> & pinned = *new std::map<u64, Region>;
u64 used = 0;

}  // namespace

u64 total() { return u64(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2; }
u64 available() { return total() - used; }

u64 allocate(size_t size) {
    const u64 window = first_window + allocations.size();
    char * data =
        size <= available() && window < last_window ? (char *) malloc(size + widest_access) : nullptr;
    if (!data) return 0;
    memset(data, u8(poison), size);
    used += size;
    allocations.push_back({middle_of(window), size, data, new Shadow(size, false)});
    return allocations.back().start;
}

u64 allocate_variable(size_t size, const std::string & initial) {
    const u64 address = allocate(size);
    if (!address) report::defect("there is no memory for a kernel's variables");
    initial.copy((char *) memset(find(address).data, 0, size), size);
    return address;
}

bool release(u64 address) {
    const Region region = find(address);
    if (!is_on_device(address) || !region.data || region.start != address) return false;
    free(region.data), delete region.shadow;
    used -= region.size;
    allocations[(address >> window_bits) - first_window].data = nullptr;
    return true;
}

void release_all() {
    for (const Region & region : allocations) release(region.start);
}

void pin(void * data, size_t size, bool is_ours) {
    HostPages * pages = new HostPages(data, size, is_ours);
    pinned[u64(data)] = {u64(data), size, pages->data, new Shadow(size, false), pages};
}

void unpin(void * data) {
    const Region region = pinned.extract(u64(data)).mapped();
    delete region.shadow, delete region.pages;
}

bool is_on_device(u64 address) { return address >> window_bits >= first_window; }

Region find(u64 address) {
    const u64 index = (address >> window_bits) - first_window;
    if (index < allocations.size()) return allocations[index];
    auto after = pinned.upper_bound(address);
    return after == pinned.begin() || is_on_device(address) ? Region{} : (--after)->second;
}

}  // namespace emulator::memory
