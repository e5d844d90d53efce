
// Added to the end of ggml-backend.cpp by `patchkit trace`. For each graph it connects to connection.py and describes
// the tensors. It stops before and after the graph, and at each part that the scheduler gives to a backend. There it does
// as it is told: it sends a tensor's bytes or their hash, takes others, or computes a range of nodes.
#include <atomic>
#include <cinttypes>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utility>

namespace patchkit {

static thread_local bool is_inside = false; // a backend's own calls are not watched again
static const char * const address = getenv("PATCHKIT_TRACE"); // empty for a plain run
static const char * const mode = getenv("PATCHKIT_TRACE_MODE"); // as in running.py
static bool is_mode(const char * name) { return !(address && !*address) && !strcmp(mode ? mode : "watch", name); }
static const bool is_counted = is_mode("count"); // then our calls must not pass for the program's
static const bool is_plain = is_mode("plain"); // then we must not call malloc, which would move the program's memory
static bool is_watched() { return !is_inside && (is_counted || is_mode("watch")); }

template <class Value> struct scoped {
    Value & variable, before;
    scoped(Value & it, Value value) : variable(it), before(it) { it = value; }
    ~scoped() { variable = before; }
};

struct on_return { // for the functions that return nothing in older trees
    std::function<void()> call;
    ~on_return() { call(); }
};

// One of each type. It is never destroyed, since a program may free its buffers as it exits.
template <class Value> static Value & lasting() {
    alignas(Value) static char room[sizeof(Value)];
    return *new (room) Value;
}

static auto & turn = lasting<std::recursive_mutex>(); // no other thread may write while a graph is watched
static auto & allocated = lasting<std::map<std::pair<ggml_backend_buffer_t, char *>, ggml_tensor>>(); // copies: a context may be freed
using lock = std::lock_guard<std::recursive_mutex>;

[[noreturn]] static void lost() {
    fprintf(stderr, "a process has no connection to `patchkit trace`\n");
    _exit(125);
}

struct connection {
    static inline thread_local int fd, users; // a thread keeps one for the length of a graph

    connection() {
        if (users++) return;
        if (!address) lost(); // nothing may be computed unseen
        sockaddr_un to = {};
        to.sun_family = AF_UNIX;
        snprintf(to.sun_path, sizeof to.sun_path, "%s", address);
        if (connect(fd = socket(AF_UNIX, SOCK_STREAM, 0), (sockaddr *) &to, sizeof to)) lost();
    }
    ~connection() { if (!--users) close(fd); }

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

static void note_thread() {
    static std::atomic<const void *> latest;
    const void * const before = latest.exchange(&is_inside);
    if (before && before != &is_inside && !is_counted) connection().put("thread\n");
}

template <class Number> static std::string word(Number number) { return std::to_string(number) + " "; }
static std::string pointer(const void * it) { return word((uintptr_t) it); }
static ggml_backend_buffer_t buffer_of(const ggml_tensor * it) { return (it->view_src ? it->view_src : it)->buffer; }
static bool is_view(const ggml_tensor * it) { return it->op == GGML_OP_VIEW || it->op == GGML_OP_RESHAPE || it->op == GGML_OP_PERMUTE || it->op == GGML_OP_TRANSPOSE; }
static bool is_on_host(const ggml_tensor * it) { return !buffer_of(it) || ggml_backend_buffer_is_host(buffer_of(it)); }
static int usage_of(const ggml_tensor * it) { return buffer_of(it) ? buffer_of(it)->usage : GGML_BACKEND_BUFFER_USAGE_ANY; }
static bool is_weight(const ggml_tensor * it) { return usage_of(it) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS; }
static bool is_scratch(const ggml_tensor * it) { return usage_of(it) == GGML_BACKEND_BUFFER_USAGE_COMPUTE; }
static bool is_readable(const ggml_tensor * it) { return it->data && (is_on_host(it) || buffer_of(it)->iface.get_tensor); }

static std::string name_of(const ggml_tensor * it) {
    std::string text = "x";
    for (const char * letter = it->name; *letter && letter < it->name + sizeof it->name; letter++) {
        text += {"0123456789abcdef"[*letter >> 4 & 15], "0123456789abcdef"[*letter & 15]};
    }
    return text + " ";
}

// The sources of a node from another graph are left out: they may have been freed.
static void describe(const ggml_tensor * it, bool is_node, std::set<const ggml_tensor *> & seen, std::string & text) {
    if (!it || !seen.insert(it).second) return;
    const bool has_sources = is_node || is_view(it);
    describe(it->view_src, false, seen, text);
    for (const ggml_tensor * source : it->src) describe(has_sources ? source : nullptr, false, seen, text);
    text += std::string(ggml_op_desc(it)) + " " + ggml_type_name(it->type) + " " + name_of(it);
    text += pointer(it) + pointer(buffer_of(it)) + pointer(it->data) + pointer(it->view_src) + word(it->view_offs) + word(it->flags);
    text += word(is_weight(it)) + word(is_scratch(it)) + word(ggml_blck_size(it->type)) + word(ggml_type_size(it->type));
    for (auto size : it->ne) text += word(size);
    for (auto stride : it->nb) text += word(stride);
    text += word(GGML_MAX_SRC);
    for (const ggml_tensor * source : it->src) text += pointer(has_sources ? source : nullptr);
    for (auto parameter : it->op_params) text += word(parameter);
    text += "\n";
}

static std::string bytes_of(const ggml_tensor * it, size_t start, size_t size) {
    if (is_on_host(it)) return {(char *) it->data + start, size};
    std::string bytes(size, 0);
    patchkit_ggml_backend_tensor_get(it, bytes.data(), start, size);
    return bytes;
}
static std::string bytes_of(const ggml_tensor * it) { return bytes_of(it, 0, ggml_nbytes(it)); }

static uint64_t hash(const char * data, size_t size) {
    const auto mixed = [](uint64_t sum, uint64_t next) { return ((sum << 31 | sum >> 33) ^ next) * 0x9e3779b97f4a7c15; };
    uint64_t sums[4] = {}, last[4] = {}, total = 0, next; // four, so that the processor need not wait for each product
    for (; size >= sizeof sums; size -= sizeof sums) {
        for (uint64_t & sum : sums) memcpy(&next, data, 8), data += 8, sum = mixed(sum, next);
    }
    memcpy(last, data, size);
    for (int i = 0; i < 4; ++i) total = mixed(mixed(total, sums[i]), last[i]);
    return total;
}

static auto & given = lasting<std::map<const void *, uint64_t>>(); // by address, the hash of weights that cannot be read back

// Of all but the values of these views.
static uint64_t hash(const ggml_tensor * it, const std::vector<const ggml_tensor *> & views) {
    if (!is_readable(it)) return given[it->data];
    if (is_on_host(it) && views.empty()) return hash((char *) it->data, ggml_nbytes(it));
    std::string bytes = bytes_of(it);
    for (const ggml_tensor * view : views) {
        for (int64_t number = 0; number < ggml_nelements(view); number += ggml_blck_size(view->type)) {
            int64_t at[4];
            ggml_unravel_index(view, number, at, at + 1, at + 2, at + 3);
            size_t start = view->view_offs + at[0] / ggml_blck_size(view->type) * view->nb[0];
            for (int axis : {1, 2, 3}) start += at[axis] * view->nb[axis];
            if (start + ggml_type_size(view->type) <= bytes.size()) memset(&bytes[start], 0, ggml_type_size(view->type));
        }
    }
    return hash(bytes.data(), bytes.size());
}

static thread_local std::string overrun; // where, if the latest nodes wrote over a guard
static ggml_status with_guards(const std::function<ggml_status()> & compute);

static ggml_status stop(const std::string & text, const std::function<ggml_status(int, int)> & compute = nullptr) {
    const scoped inside(is_inside, true);
    connection tracer;
    tracer.put(text);
    std::vector<const ggml_tensor *> views;
    for (ggml_status status = GGML_STATUS_SUCCESS;;) {
        char order[49] = {}, verb;
        uint64_t first, last;
        tracer.get(order, sizeof order - 1);
        if (sscanf(order, "%c %" SCNu64 " %" SCNu64, &verb, &first, &last) != 3) lost();
        ggml_tensor * it = (ggml_tensor *) (uintptr_t) first;
        if (verb == 'e') return status;
        if (verb == 'c' || verb == 'g') {
            status = verb == 'c' ? compute(first, last) : with_guards([&] { return compute(first, last); });
            tracer.put(word((int) status) + std::exchange(overrun, "") + "\n");
        }
        if (verb == 'n') { // just before a tensor, ggml keeps its offset in its context
            const size_t overhead = ggml_tensor_overhead();
            tracer.put(word(*(const size_t *) ((const char *) (it + 1) - overhead) / overhead) + "\n");
        }
        if (verb == 'v') views.push_back(it);
        if (verb == 'h') tracer.put(word(hash(it, views)) + "\n"), views.clear();
        if (verb == 'r') {
            tracer.put(word(is_readable(it)) + "\n");
            if (is_readable(it)) is_on_host(it) ? tracer.put(it->data, ggml_nbytes(it)) : tracer.put(bytes_of(it));
        }
        if (verb == 'w') {
            std::string bytes(is_on_host(it) ? 0 : ggml_nbytes(it), 0);
            tracer.get(is_on_host(it) ? it->data : bytes.data(), ggml_nbytes(it));
            if (!is_on_host(it)) ggml_backend_tensor_set(it, bytes.data(), 0, bytes.size());
        }
    }
}

static std::string nodes_of(const ggml_cgraph & graph) {
    std::string text;
    for (int i = 0; i < graph.n_nodes; i++) text += pointer(graph.nodes[i]);
    return text + "\n";
}

struct whole_graph {
    ggml_cgraph graph;
    std::set<std::pair<const ggml_tensor *, const ggml_tensor *>> copies = {}; // the scheduler's, each with its original

    bool has(const ggml_cgraph & part) const { return !part.n_nodes || std::count(graph.nodes, graph.nodes + graph.n_nodes, *part.nodes); }
};
static auto & scheduled = lasting<std::map<ggml_backend_sched_t, whole_graph>>();
static thread_local const whole_graph * current;
static ggml_status recorded(const whole_graph & whole, std::vector<ggml_backend_t> backends, const std::function<ggml_status()> & compute);

static std::string described(const std::string & kind, const whole_graph & whole, ggml_backend_sched_t sched) {
    std::set<const ggml_tensor *> seen;
    std::string tensors, copies, others;
    for (int i = 0; i < whole.graph.n_nodes; i++) describe(whole.graph.nodes[i], true, seen, tensors);
    for (auto [copy, original] : whole.copies) describe(original, false, seen, tensors), copies += pointer(copy) + pointer(original);
    std::set<std::pair<ggml_backend_buffer_t, char *>> used;
    for (const ggml_tensor * it : seen) used.emplace(it->buffer, (char *) it->data);
    for (auto & [place, it] : allocated) {
        if (kind == "graph" && !is_scratch(&it) && !used.count(place)) describe(&it, false, seen, tensors), others += pointer(&it);
    }
    std::string head = kind + " " + word(seen.size()) + word(__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
    head += word(sched && sched->callback_eval) + pointer(&is_inside) + word(getpid());
    return head + "\n" + tensors + nodes_of(whole.graph) + copies + "\n" + others + "\n";
}

static ggml_status watch(const whole_graph & whole, ggml_backend_sched_t sched, const std::function<ggml_status()> & compute) {
    const lock mine(turn);
    const scoped running(current, &whole);
    const connection tracer;
    note_thread();
    stop(described("graph", whole, sched));
    const ggml_status status = compute();
    stop("end\n");
    return status;
}

} // namespace patchkit

extern "C" __attribute__((visibility("default"))) ggml_status patchkit_watch(
    const char * device, ggml_cgraph * graph, ggml_status (*compute)(ggml_cgraph *, void *), void * with);

ggml_status patchkit_watch(const char * device, ggml_cgraph * graph, ggml_status (*compute)(ggml_cgraph *, void *), void * with) {
    using namespace patchkit;
    if (is_plain) return compute(graph, with);
    const auto watch_part = [&] {
        return stop("part " + std::string(device) + "\n" + nodes_of(*graph), [&](int first, int last) {
            ggml_cgraph part = ggml_graph_view(graph, first, last);
            return compute(part.n_nodes == graph->n_nodes ? graph : &part, with);
        });
    };
    return recorded({*graph}, {}, [&] {
        if (!is_watched()) return compute(graph, with);
        return current && current->has(*graph) ? watch_part() : watch({*graph}, nullptr, watch_part);
    });
}

ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, ggml_cgraph * graph) {
    const auto compute = [&] { return patchkit_ggml_backend_graph_compute_async(backend, graph); };
    if (patchkit::is_plain) return compute();
    if (!patchkit::is_watched()) return patchkit::recorded({*graph}, {backend}, compute);
    patchkit_ggml_backend_synchronize(backend);
    return patchkit_watch(ggml_backend_dev_name(ggml_backend_get_device(backend)), graph, [](ggml_cgraph * part, void * with) {
        const ggml_status status = patchkit_ggml_backend_graph_compute_async((ggml_backend_t) with, part);
        ggml_backend_synchronize((ggml_backend_t) with);
        return status;
    }, backend);
}
