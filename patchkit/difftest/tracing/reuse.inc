
// Follows hook.inc. A cache that is keyed on an address goes stale only if the address is used again, and malloc does that by
// chance. So in one unwatched run, ggml's allocations get a freed block of about their size whenever there is one.
#include <sys/mman.h>

namespace patchkit {

constexpr size_t most_freed_blocks = 1024;
static auto & heap_lock = lasting<std::mutex>();
static auto & block_sizes = lasting<std::map<void *, size_t>>();
static auto & freed_blocks = lasting<std::multimap<size_t, void *>>(); // of each size, the latest comes first

} // namespace patchkit

extern "C" int patchkit_posix_memalign(void ** block, size_t alignment, size_t size) {
    using namespace patchkit;
    if (!is_mode("results")) return posix_memalign(block, alignment, size);
    const std::lock_guard mine(heap_lock);
    const auto it = freed_blocks.lower_bound(size);
    if (it != freed_blocks.end() && it->first / 2 <= size && (uintptr_t) it->second % alignment == 0) {
        return *block = it->second, freed_blocks.erase(it), 0;
    }
    const int error = posix_memalign(block, alignment, size);
    if (!error) block_sizes[*block] = size;
    return error;
}

extern "C" void patchkit_free(void * block) {
    using namespace patchkit;
    if (!is_mode("results")) return free(block);
    const std::lock_guard mine(heap_lock);
    const auto it = block_sizes.find(block);
    if (it == block_sizes.end()) return free(block);
    const uintptr_t page = getpagesize(), first = (uintptr_t) block / page + 1, end = ((uintptr_t) block + it->second) / page;
    if (first < end) madvise((void *) (first * page), (end - first) * page, MADV_DONTNEED); // it takes no memory while it waits
    freed_blocks.emplace_hint(freed_blocks.lower_bound(it->second), it->second, block);
    if (freed_blocks.size() <= most_freed_blocks) return;
    void * const largest = freed_blocks.extract(--freed_blocks.end()).mapped();
    block_sizes.erase(largest), free(largest);
}
