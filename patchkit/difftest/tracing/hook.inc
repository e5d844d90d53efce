
// Added to the end of ggml-backend.cpp by `patchkit trace`. For each graph it connects to connection.py, describes
// the tensors, and then does as it is told: it sends a tensor's bytes or their hash, takes others, or computes a range of nodes.
#include <cinttypes>
#include <set>
#include <string>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace patchkit {

static thread_local bool is_inside = false; // a backend's own calls are not watched again
static const char * const address = getenv("PATCHKIT_TRACE"); // empty for a plain run
static bool is_watched() { return !is_inside && !(address && !*address); }

[[noreturn]] static void lost() {
    fprintf(stderr, "a process has no connection to `patchkit trace`\n");
    _exit(125);
}

struct connection {
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    connection() {
        if (!address) lost(); // nothing may be computed unseen
        sockaddr_un to = {};
        to.sun_family = AF_UNIX;
        snprintf(to.sun_path, sizeof to.sun_path, "%s", address);
        if (connect(fd, (sockaddr *) &to, sizeof to)) lost();
    }
    ~connection() { close(fd); }

    template <class Move> static void all(Move move, char * data, size_t size) {
        while (size) {
            const ssize_t moved = move(data, std::min<size_t>(size, 1 << 30));
            if (moved > 0) data += moved, size -= moved;
            else if (!moved || errno != EINTR) lost();
        }
    }
    void put(const void * data, size_t size) { all([&](char * p, size_t n) { return write(fd, p, n); }, (char *) data, size); }
    void get(void * data, size_t size) { all([&](char * p, size_t n) { return read(fd, p, n); }, (char *) data, size); }
    void put(const std::string & line) { put(line.data(), line.size()); }
};

template <class Number> static std::string word(Number number) { return std::to_string(number) + " "; }
static std::string pointer(const void * it) { return word((uintptr_t) it); }
static ggml_backend_buffer_t buffer_of(const ggml_tensor * it) { return (it->view_src ? it->view_src : it)->buffer; }
static bool is_on_host(const ggml_tensor * it) { return !buffer_of(it) || ggml_backend_buffer_is_host(buffer_of(it)); }
static bool is_weight(const ggml_tensor * it) { return buffer_of(it) && buffer_of(it)->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS; }

// The sources of a node from another graph are left out: they may have been freed.
static void describe(const ggml_tensor * it, bool is_node, std::set<const ggml_tensor *> & seen, std::string & text) {
    if (!it || !seen.insert(it).second) return;
    const bool is_view = it->op == GGML_OP_VIEW || it->op == GGML_OP_RESHAPE || it->op == GGML_OP_PERMUTE || it->op == GGML_OP_TRANSPOSE;
    const bool has_sources = is_node || is_view;
    describe(it->view_src, false, seen, text);
    for (const ggml_tensor * source : it->src) describe(has_sources ? source : nullptr, false, seen, text);
    text += std::string(ggml_op_desc(it)) + " " + ggml_type_name(it->type) + " x";
    for (const char * letter = it->name; *letter && letter < it->name + sizeof it->name; letter++) {
        text += {"0123456789abcdef"[*letter >> 4 & 15], "0123456789abcdef"[*letter & 15]};
    }
    text += " " + pointer(it) + pointer(buffer_of(it)) + pointer(it->data) + pointer(it->view_src) + word(it->flags);
    text += word(is_weight(it)) + word(ggml_blck_size(it->type)) + word(ggml_type_size(it->type));
    for (auto size : it->ne) text += word(size);
    for (auto stride : it->nb) text += word(stride);
    text += word(GGML_MAX_SRC);
    for (const ggml_tensor * source : it->src) text += pointer(has_sources ? source : nullptr);
    for (auto parameter : it->op_params) text += word(parameter);
    text += "\n";
}

static bool is_readable(const ggml_tensor * it) { return it->data && (is_on_host(it) || buffer_of(it)->iface.get_tensor); }

static uint64_t hash(const char * data, size_t size) {
    uint64_t sum = 0, last = 0, next;
    for (; size >= 8; data += 8, size -= 8) {
        memcpy(&next, data, 8);
        sum = ((sum << 31 | sum >> 33) ^ next) * 0x9e3779b97f4a7c15;
    }
    memcpy(&last, data, size);
    return sum ^ last;
}

// Of the bytes before and after those of `view`, if there is one.
static std::string hashes(const ggml_tensor * it, const ggml_tensor * view) {
    if (!is_readable(it)) return "";
    const size_t size = ggml_nbytes(it), start = view ? view->view_offs : 0, end = view ? start + ggml_nbytes(view) : 0;
    std::vector<char> copy(is_on_host(it) ? 0 : size);
    if (!is_on_host(it)) ggml_backend_tensor_get(it, copy.data(), 0, size);
    const char * data = is_on_host(it) ? (char *) it->data : copy.data();
    return end > size ? "" : word(hash(data, start)) + word(hash(data + end, size - end));
}

static void transfer(connection & tracer, ggml_tensor * it, bool sends) {
    const size_t size = ggml_nbytes(it);
    if (sends) {
        tracer.put(word(is_readable(it)) + "\n");
        if (!is_readable(it)) return;
    }
    if (is_on_host(it)) return sends ? tracer.put(it->data, size) : tracer.get(it->data, size);
    std::vector<char> bytes(size);
    if (sends) {
        ggml_backend_tensor_get(it, bytes.data(), 0, size);
        tracer.put(bytes.data(), size);
    } else {
        tracer.get(bytes.data(), size);
        patchkit_ggml_backend_tensor_set(it, bytes.data(), 0, size);
    }
}

} // namespace patchkit

extern "C" __attribute__((visibility("default"))) ggml_status patchkit_watch(
    const char * device, ggml_cgraph * graph, ggml_status (*compute)(ggml_cgraph *, void *), void * with);

ggml_status patchkit_watch(const char * device, ggml_cgraph * graph, ggml_status (*compute)(ggml_cgraph *, void *), void * with) {
    using namespace patchkit;
    if (!is_watched()) return compute(graph, with);
    struct inside { inside() { is_inside = true; } ~inside() { is_inside = false; } } guard;
    std::set<const ggml_tensor *> seen;
    std::string tensors, nodes;
    for (int i = 0; i < graph->n_nodes; i++) {
        describe(graph->nodes[i], true, seen, tensors);
        nodes += pointer(graph->nodes[i]);
    }
    connection tracer;
    tracer.put("graph " + word(seen.size()) + word(__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) + device + "\n" + tensors + nodes + "\n");
    for (ggml_status status = GGML_STATUS_SUCCESS;;) {
        char order[49] = {}, verb;
        uint64_t first, last;
        tracer.get(order, sizeof order - 1);
        if (sscanf(order, "%c %" SCNu64 " %" SCNu64, &verb, &first, &last) != 3) lost();
        if (verb == 'e') return status;
        if (verb == 'c') {
            ggml_cgraph part = ggml_graph_view(graph, first, last);
            status = compute(part.n_nodes == graph->n_nodes ? graph : &part, with);
            tracer.put(word((int) status) + "\n");
        } else if (verb == 'h') {
            tracer.put(hashes((ggml_tensor *) (uintptr_t) first, (ggml_tensor *) (uintptr_t) last) + "\n");
        } else {
            transfer(tracer, (ggml_tensor *) (uintptr_t) first, verb == 'r');
        }
    }
}

ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, ggml_cgraph * graph) {
    if (!patchkit::is_watched()) return patchkit_ggml_backend_graph_compute_async(backend, graph);
    ggml_backend_synchronize(backend);
    return patchkit_watch(ggml_backend_dev_name(ggml_backend_get_device(backend)), graph, [](ggml_cgraph * part, void * with) {
        const ggml_status status = patchkit_ggml_backend_graph_compute_async((ggml_backend_t) with, part);
        ggml_backend_synchronize((ggml_backend_t) with);
        return status;
    }, backend);
}

// A backend may repack weights, and then they do not read back as they were written.
void ggml_backend_tensor_set(ggml_tensor * it, const void * data, size_t offset, size_t size) {
    using namespace patchkit;
    if (is_watched() && size && !is_on_host(it) && (!buffer_of(it)->iface.get_tensor || (is_weight(it) && ggml_is_quantized(it->type)))) {
        connection tracer;
        tracer.put("weights " + pointer(buffer_of(it)) + pointer(it->data) + word(offset) + word(size) + "\n");
        tracer.put(data, size);
    }
    patchkit_ggml_backend_tensor_set(it, data, offset, size);
}
