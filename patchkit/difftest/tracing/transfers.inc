
// Follows guards.inc. Each call that moves a tensor's bytes is checked by reading them back.
namespace patchkit {

struct rows {
    const void * data;
    size_t offset, size, count = 1, stride = 0, data_stride = 0;

    size_t end() const { return offset + (count - 1) * stride + size; }
    std::string_view operator[](size_t row) const { return {(const char *) data + row * data_stride, size}; }
};

static bool is_checked(const ggml_tensor * it, const rows & moved) {
    return is_watched() && !is_counted && it && it->data && moved.size && moved.count && moved.end() <= ggml_nbytes(it);
}

// Such weights do not read back as they were written, so their nodes are checked against what the program gave.
static bool may_be_repacked(const ggml_tensor * it) {
    return !is_on_host(it) && (!is_readable(it) || (is_weight(it) && ggml_is_quantized(it->type)));
}

static void report(const char * call, const ggml_tensor * it, const char * what) {
    connection().put("wrong " + std::string(call) + " " + name_of(it) + what + "\n");
}

// A device reads the whole, or a wrong offset would be the same both ways. Weights come in too many pieces for that.
static std::string read_back(const ggml_tensor * it, size_t start, size_t size) {
    if (is_on_host(it) || is_weight(it)) return bytes_of(it, start, size);
    return bytes_of(it->view_src ? it->view_src : it).substr(it->view_offs + start, size);
}

// The first that a write would spoil if it ran on beyond `end`.
static std::string bytes_behind(const ggml_tensor * it, size_t end) {
    if (it->view_src) return bytes_behind(it->view_src, it->view_offs + end);
    if (end >= ggml_nbytes(it)) {
        const auto next = allocated.lower_bound({it->buffer, (char *) it->data + end});
        if (next == allocated.end() || next->first.first != it->buffer) return "";
        it = &next->second, end = 0;
        if (!is_on_host(it)) return is_readable(it) && !ggml_is_quantized(it->type) ? bytes_of(it) : "";
    }
    return read_back(it, end, std::min<size_t>(256, ggml_nbytes(it) - end));
}

template <class Call> static void move(const char * name, ggml_backend_t backend, const ggml_tensor * it, const rows & moved, Call call) {
    const bool checks = is_checked(it, moved);
    const scoped inside(is_inside, true);
    call();
    if (!checks) return;
    note_thread();
    if (backend) ggml_backend_synchronize(backend);
    if (may_be_repacked(it)) return;
    const std::string bytes = read_back(it, moved.offset, moved.end() - moved.offset);
    for (size_t row = 0; row < moved.count; row++) {
        if (bytes.compare(row * moved.stride, moved.size, moved[row])) return report(name, it, "the bytes that arrived are not those that were sent");
    }
}

template <class Call> static void get(const char * name, ggml_backend_t backend, const ggml_tensor * it, const rows & moved, Call call) {
    move(name, backend, it, moved, call);
    const void * awaited = backend && backend->iface.get_tensor_async ? backend : nullptr;
    for (size_t row = 0; moved.size && row < moved.count; row++) note_read({awaited, *it, moved[row].data(), moved.size});
}

template <class Call> static void put(const char * name, ggml_backend_t backend, const ggml_tensor * it, const rows & moved, Call call) {
    if (!is_inside && !is_counted && !is_plain && it && it->data && !is_readable(it)) {
        const lock mine(turn);
        given[it->data] = (moved.offset ? given[it->data] : 0) + hash((const char *) moved.data, moved.size);
    }
    if (!is_checked(it, moved)) return move(name, backend, it, moved, call);
    const lock mine(turn);
    if (may_be_repacked(it)) {
        for (size_t row = 0; row < moved.count; row++) {
            connection tracer;
            tracer.put("weights " + pointer(buffer_of(it)) + pointer(it->data) + word(moved.offset + row * moved.stride) + word(moved.size) + "\n");
            tracer.put(moved[row].data(), moved.size);
        }
        return move(name, backend, it, moved, call);
    }
    const auto behind = [&] { const scoped inside(is_inside, true); return bytes_behind(it, moved.end()); };
    const std::string before = behind();
    move(name, backend, it, moved, call);
    if (behind() != before) report(name, it, "it wrote beyond the bytes that it was given");
}

template <class Call> static void copy(const char * name, ggml_backend_t backend, const ggml_tensor * from, const ggml_tensor * to, Call call) {
    const std::string bytes = is_checked(from, {nullptr, 0, 1}) && is_readable(from) ? bytes_of(from) : "";
    put(name, backend, to, {bytes.data(), 0, bytes.size()}, call);
}

static void forget(ggml_backend_buffer_t buffer, bool is_freed = false) {
    const lock mine(turn);
    if (is_freed) buffer_ends.erase(buffer);
    pending.remove_if([&](const unread & it) { return it.tensor.buffer == buffer; });
    for (auto it = allocated.lower_bound({buffer, nullptr}); it != allocated.end() && it->first.first == buffer;) it = allocated.erase(it);
}

} // namespace patchkit

#define PATCHKIT_CHECK(check, name, arguments, ...) patchkit::check(#name, __VA_ARGS__, [&] { patchkit_##name arguments; })
#define PATCHKIT_MOVE(check, name, Tensor, Data, parameters, ...) \
    void name(Tensor * it, Data * data, PATCHKIT_LIST parameters) { \
        PATCHKIT_CHECK(check, name, (it, data, __VA_ARGS__), nullptr, it, {data, __VA_ARGS__}); \
    } \
    void name##_async(ggml_backend_t backend, Tensor * it, Data * data, PATCHKIT_LIST parameters) { \
        PATCHKIT_CHECK(check, name##_async, (backend, it, data, __VA_ARGS__), backend, it, {data, __VA_ARGS__}); \
    }
#define PATCHKIT_LIST(...) __VA_ARGS__

PATCHKIT_MOVE(put, ggml_backend_tensor_set, ggml_tensor, const void, (size_t at, size_t size), at, size)
PATCHKIT_MOVE(get, ggml_backend_tensor_get, const ggml_tensor, void, (size_t at, size_t size), at, size)
#ifdef PATCHKIT_HAS_2D
PATCHKIT_MOVE(put, ggml_backend_tensor_set_2d, ggml_tensor, const void, (size_t at, size_t size, size_t n, size_t a, size_t b), at, size, n, a, b)
PATCHKIT_MOVE(get, ggml_backend_tensor_get_2d, const ggml_tensor, void, (size_t at, size_t size, size_t n, size_t a, size_t b), at, size, n, a, b)
#endif

void ggml_backend_tensor_memset(ggml_tensor * it, uint8_t value, size_t at, size_t size) {
    const std::string bytes(patchkit::is_plain ? 0 : size, value);
    PATCHKIT_CHECK(put, ggml_backend_tensor_memset, (it, value, at, size), nullptr, it, {bytes.data(), at, size});
}

// Older trees take a source that is not const.
template <class... Arguments> static std::tuple<Arguments...> patchkit_parameters(void (*)(Arguments...));
using patchkit_source = std::tuple_element_t<0, decltype(patchkit_parameters(ggml_backend_tensor_copy))>;

void ggml_backend_tensor_copy(patchkit_source from, ggml_tensor * to) {
    PATCHKIT_CHECK(copy, ggml_backend_tensor_copy, (from, to), nullptr, from, to);
    if (patchkit::is_on_host(to)) patchkit::note_read({nullptr, *to, to->data, ggml_nbytes(to)});
}

void ggml_backend_tensor_copy_async(ggml_backend_t source, ggml_backend_t backend, patchkit_source from, ggml_tensor * to) {
    PATCHKIT_CHECK(copy, ggml_backend_tensor_copy_async, (source, backend, from, to), backend, from, to);
}

void ggml_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value) {
    using namespace patchkit;
    const lock mine(turn);
    patchkit_ggml_backend_buffer_clear(buffer, value);
    for (auto & [place, it] : allocated) {
        if (place.first != buffer || !is_checked(&it, {nullptr, 0, 1}) || may_be_repacked(&it)) continue;
        if (bytes_of(&it).find_first_not_of(value) != std::string::npos) return report(__func__, &it, "it left other bytes");
    }
}

auto ggml_backend_tensor_alloc(ggml_backend_buffer_t buffer, ggml_tensor * it, void * data) -> decltype(patchkit_ggml_backend_tensor_alloc(buffer, it, data)) {
    const patchkit::on_return record{[it] {
        const patchkit::lock mine(patchkit::turn);
        // A buffer that spans several devices knows a tensor by its address, so it could not read a copy.
        if (patchkit::is_watched() && !patchkit::is_counted && strncmp(ggml_backend_buffer_name(it->buffer), "Meta", 4)) {
            ggml_tensor & copy = patchkit::allocated[{it->buffer, (char *) it->data}] = *it;
            copy.op = GGML_OP_NONE;
        }
    }};
    return patchkit_ggml_backend_tensor_alloc(buffer, it, data);
}

void ggml_backend_buffer_reset(ggml_backend_buffer_t buffer) { patchkit::forget(buffer), patchkit_ggml_backend_buffer_reset(buffer); }
void ggml_backend_buffer_free(ggml_backend_buffer_t buffer) { patchkit::forget(buffer, true), patchkit_ggml_backend_buffer_free(buffer); }
