#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "host_pages.h"
#include "races.h"
#include "report.h"
#include "settings.h"

namespace emulator::memory {
namespace {

constexpr u64 first_window = u64(Space::global), last_window = ~u64(0) >> (window_bits + 1);

// They are never destroyed, since the program's destructors may free memory.
std::vector<Region> & allocations = *new std::vector<Region>;
std::map<u64, Region> & pinned = *new std::map<u64, Region>;
std::vector<u64> & freed = *new std::vector<u64>;  // indexes that may be used again, the latest last
u64 used = 0;

u64 index_of(u64 address) { return (address >> window_bits) - first_window; }

// One piece of poison, mapped over and over. A page takes memory only once it is written.
char * map_sparse(size_t size) {
    constexpr size_t piece = 8 << 20;
    static const int file = [] {
        const int made = memfd_create("poison", MFD_CLOEXEC);
        return write(made, std::string(piece, char(poison)).data(), piece) == piece ? made : -1;
    }();
    char * data = (char *) mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (size_t at = 0; data != MAP_FAILED && at < size; at += piece)
        if (mmap(data + at, std::min(piece, size - at), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED)
            return munmap(data, size), nullptr;
    return data == MAP_FAILED ? nullptr : data;
}

// That of the latest freed allocation of this size, or else of any size, or else a new one.
u64 take_index(size_t size) {
    if (freed.empty()) return allocations.emplace_back(), allocations.size() - 1;
    const auto same =
        std::find_if(freed.rbegin(), freed.rend(), [=](u64 it) { return allocations[it].size == size; });
    const auto chosen = std::prev(same == freed.rend() ? freed.end() : same.base());
    const u64 index = *chosen;
    return freed.erase(chosen), index;
}

}  // namespace

u64 total() { return u64(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2; }
u64 available() { return total() - used; }

u64 allocate(size_t size) {
    const bool is_sparse = getenv("PATCHKIT_EMULATOR_SPARSE");  // it is set for one allocation at a time
    const bool has_window = first_window + allocations.size() < last_window;
    if (size > (is_sparse ? middle_of(0) : available()) || !has_window) return 0;
    char * data = is_sparse ? map_sparse(size + widest_access) : (char *) malloc(size + widest_access);
    if (!data) return 0;
    if (!is_sparse) memset(data, u8(poison), size), used += size;
    const u64 index = take_index(size), start = middle_of(first_window + index);
    allocations[index] = {start, size, data, new Shadow(size, false), nullptr, is_sparse};
    return start;
}

u64 allocate_variable(size_t size, const std::string & initial, bool is_read_only) {
    const u64 address = allocate(size);
    if (!address) report::defect("there is no memory for a kernel's variables");
    initial.copy((char *) memset(find(address).data, 0, size), size);
    allocations[index_of(address)].is_read_only = is_read_only;
    return address;
}

bool release(u64 address) {
    const Region region = find(address);
    if (!is_on_device(address) || !region.data || region.start != address) return false;
    if (region.is_sparse)
        munmap(region.data, region.size + widest_access);
    else
        free(region.data), used -= region.size;
    delete region.shadow;
    allocations[index_of(address)].data = nullptr;
    if (settings().reuses_addresses) freed.push_back(index_of(address));
    return true;
}

void release_all() {
    for (const Region & region : allocations) release(region.start);
}

void pin(void * data, size_t size, bool is_ours, bool is_read_only) {
    HostPages * pages = new HostPages(data, size, is_ours);
    pinned[u64(data)] = {u64(data), size, pages->data, new Shadow(size, false), pages, false, is_read_only};
    HostPages::update();
}

void unpin(void * data) {
    const Region region = pinned.extract(u64(data)).mapped();
    delete region.shadow, delete region.pages;
}

void copy_pinned() {
    for (auto & [start, it] : pinned)
        it.data = (char *) memcpy(new char[it.size + widest_access], it.data, it.size), it.pages = nullptr;
}

bool is_on_device(u64 address) { return address >> window_bits >= first_window; }

Region find(u64 address) {
    const u64 index = index_of(address);
    if (index < allocations.size()) return allocations[index];
    auto after = pinned.upper_bound(address);
    return after == pinned.begin() || is_on_device(address) ? Region{} : (--after)->second;
}

}  // namespace emulator::memory
