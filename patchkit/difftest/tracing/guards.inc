
// Follows hook.inc. Guard bytes show a kernel that writes past its memory, into what else the program keeps there.
#include <memory>

namespace patchkit {

constexpr size_t guard_bytes = 1 << 16;
static thread_local bool is_guarded = false;

struct guard {
    char * const data;
    const std::string where;

    // No byte is 0 or 255, so zeros and NaN show. Nor is it the same in two guards, so a copy from one to the other does.
    char pattern(size_t index) const { return 1 + (uint32_t) ((uintptr_t) data + index % 256) * 2654435761u / 17000000; }
    guard(char * at, std::string name) : data(at), where(name) {
        for (size_t i = 0; i < 256; i++) data[i] = pattern(i);
        for (size_t done = 256; done < guard_bytes; done *= 2) memcpy(data + done, data, done);
    }
    ~guard() {
        bool is_intact = !memcmp(data, data + 256, guard_bytes - 256);
        for (size_t i = 0; i < 256; i++) is_intact &= data[i] == pattern(i);
        if (!is_intact) overrun = where;
    }
};

// Some of the program's memory, moved between two guards for as long as this lives. It keeps its alignment.
struct moved_memory {
    char * const from;
    const size_t size;
    const std::unique_ptr<char[]> room{new char[size + 2 * guard_bytes + 4096]};
    char * const to = room.get() + guard_bytes + ((uintptr_t) from - (uintptr_t) room.get()) % 4096;
    const guard before, after;

    moved_memory(char * start, size_t bytes, std::string name)
        : from(start), size(bytes), before(to - guard_bytes, "before " + name), after(to + size, "past the end of " + name) {
        if (size) memcpy(to, from, size);
    }
    ~moved_memory() { if (size) memcpy(from, to, size); }
};

// Another backend may keep addresses, so a buffer in the host's memory gets a guard at its end.
static auto & buffer_ends = lasting<std::map<ggml_backend_buffer_t, char *>>();

static ggml_status with_guards(const std::function<ggml_status()> & compute) {
    const scoped guarded(is_guarded, true);
    std::list<guard> guards;
    for (auto [buffer, end] : buffer_ends) guards.emplace_back(end, "past the end of a buffer");
    return compute();
}

} // namespace patchkit

ggml_backend_buffer_t ggml_backend_buft_alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    using namespace patchkit;
    const bool has_guard = is_watched() && !is_counted && size && size < SIZE_MAX / 2 && ggml_backend_buft_is_host(type);
    const scoped inside(is_inside, true); // one type may allocate through another
    ggml_backend_buffer_t buffer = patchkit_ggml_backend_buft_alloc_buffer(type, size + has_guard * guard_bytes);
    const lock mine(turn);
    if (buffer && has_guard) buffer_ends[buffer] = (char *) ggml_backend_buffer_get_base(buffer) + (buffer->size -= guard_bytes);
    return buffer;
}

extern "C" __attribute__((visibility("default"))) ggml_status patchkit_guard(
    ggml_cgraph * graph, uint8_t ** work, size_t work_size, ggml_status (*compute)(ggml_cgraph *, void *), void * plan);

// The CPU backend keeps no address, so its results and its work buffer can move, whoever allocated them.
ggml_status patchkit_guard(ggml_cgraph * graph, uint8_t ** work, size_t work_size, ggml_status (*compute)(ggml_cgraph *, void *), void * plan) {
    using namespace patchkit;
    if (!is_guarded) return compute(graph, plan);
    std::set<ggml_tensor *> results;
    std::set<std::pair<char *, ggml_tensor *>> tensors; // by address
    for (int i = 0; i < graph->n_nodes; i++) {
        ggml_tensor * node = graph->nodes[i];
        if (is_view(node) || node->op == GGML_OP_NONE) continue;
        results.insert(node);
        for (ggml_tensor * it : {node, node->view_src}) if (it && it->data) tensors.emplace((char *) it->data, it);
        for (ggml_tensor * it : node->src) if (it && it->data) tensors.emplace((char *) it->data, it);
    }
    std::list<moved_memory> moved;
    // Tensors that overlap move together, so a result that is in place stays so.
    for (auto first = tensors.begin(), next = first; first != tensors.end(); first = next) {
        char * end = first->first;
        bool is_written = false;
        do end = std::max(end, next->first + ggml_nbytes(next->second)), is_written |= results.count(next->second);
        while (++next != tensors.end() && next->first < end);
        if (!is_written) continue;
        char * to = moved.emplace_back(first->first, end - first->first, "its result").to;
        for (auto it = first; it != next; it++) it->second->data = to + (it->first - first->first);
    }
    const scoped own_work(*work, (uint8_t *) moved.emplace_back((char *) *work, work_size, "the work buffer").to);
    const ggml_status status = compute(graph, plan);
    for (auto [data, it] : tensors) it->data = data;
    return status;
}
