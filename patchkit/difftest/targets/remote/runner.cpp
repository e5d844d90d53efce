// Computes the graphs that arrive on standard input, on the device of ggml that its argument names.
// All numbers are little-endian words of 64 bits. protocol.py is the other end.
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>
#include <vector>

#include "ggml-backend.h"

extern "C" void patchkit_write_counters() __attribute__((weak)); // in a build for coverage

enum Request { SUPPORTS, COMPUTE };
enum Answer { DONE, NO_ROOM, ENDED, NO_DEVICE };

static int replies;
static ggml_backend_t backend;
static std::vector<ggml_backend_buffer_type_t> types; // the device's own, and then its extra ones

static void take(void * data, size_t size) {
    if (fread(data, 1, size, stdin) != size) {
        _exit(0); // the host is done
    }
}

static int64_t take() {
    unsigned char bytes[8];
    take(bytes, 8);
    uint64_t word = 0;
    for (int i = 7; i >= 0; i--) {
        word = word << 8 | bytes[i];
    }
    return word;
}

static void give(const void * data, size_t size) {
    for (ssize_t sent; size; data = (const char *) data + sent, size -= sent) {
        if ((sent = write(replies, data, size)) < 0) {
            _exit(0);
        }
    }
}

static void give(int64_t word) {
    unsigned char bytes[8];
    for (int i = 0; i < 8; i++) {
        bytes[i] = (uint64_t) word >> 8 * i;
    }
    give(bytes, 8);
}

static void reply(Answer kind, int64_t value) {
    if (patchkit_write_counters) {
        patchkit_write_counters();
    }
    give(kind);
    give(value);
}

// The host takes silence for a fault of QEMU or of the connection, so the code's own end is announced.
static void announce_end(int signal) {
    static std::atomic_flag is_ending = ATOMIC_FLAG_INIT;
    while (is_ending.test_and_set()) { // each thread may meet the same fault
        pause();
    }
    reply(ENDED, signal);
    _exit(1);
}

static void watch_for_end() {
    static char room[1 << 18];
    stack_t stack = {};
    stack.ss_sp = room, stack.ss_size = sizeof room;
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = announce_end, action.sa_flags = SA_ONSTACK;
    for (int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
        sigaction(signal, &action, nullptr);
    }
    atexit([] { announce_end(0); });
}

static void * address(const char * name) {
    return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(ggml_backend_get_device(backend)), name);
}

struct Graph {
    ggml_context * context;
    std::vector<ggml_backend_buffer_t> buffers;
    std::vector<ggml_tensor *> tensors, nodes;

    explicit Graph(size_t count) {
        const size_t size = count * ggml_tensor_overhead() + ggml_graph_overhead_custom(count, false);
        context = ggml_init({size, nullptr, true});
        while (tensors.size() < count) {
            tensors.push_back(ggml_new_tensor_1d(context, GGML_TYPE_F32, 1));
        }
    }

    ~Graph() {
        for (ggml_backend_buffer_t buffer : buffers) {
            ggml_backend_buffer_free(buffer);
        }
        ggml_free(context);
    }

    ggml_tensor * take_reference() {
        const int64_t index = take();
        return index < 0 ? nullptr : tensors[index];
    }

    void take_tensor(ggml_tensor * tensor) {
        tensor->type = (ggml_type) take(), tensor->op = (ggml_op) take(), tensor->flags = take();
        for (auto & size : tensor->ne) size = take();
        for (auto & stride : tensor->nb) stride = take();
        for (auto & parameter : tensor->op_params) parameter = take();
        for (auto & source : tensor->src) source = take_reference();
        tensor->view_src = take_reference(), tensor->view_offs = take();
        take(tensor->name, sizeof tensor->name);
    }

    // A weight in an extra type of buffer has that to itself, and may need more room there.
    void take_buffer(bool is_real) {
        const auto type = types[take()];
        const int64_t usage = take(), size = take();
        const ggml_tensor * weight = take_reference();
        const size_t room = !is_real ? 0 : weight ? ggml_backend_buft_get_alloc_size(type, weight) : size;
        if (!(buffers.emplace_back(ggml_backend_buft_alloc_buffer(type, room)))) {
            reply(NO_ROOM, room);
            _exit(0);
        }
        ggml_backend_buffer_set_usage(buffers.back(), (ggml_backend_buffer_usage) usage);
    }

    void place(ggml_tensor * tensor, bool is_real) {
        const int64_t index = take(), offset = take();
        tensor->buffer = index < 0 ? nullptr : buffers[index];
        if (tensor->buffer && is_real) {
            tensor->data = (char *) ggml_backend_buffer_get_base(tensor->buffer) + offset;
            ggml_backend_buffer_init_tensor(tensor->buffer, tensor);
        }
    }
};

static void compute(Graph & graph) {
    if (auto set_threads = (ggml_backend_set_n_threads_t) address("ggml_backend_set_n_threads")) {
        set_threads(backend, take());
    } else {
        take();
    }
    // Memory travels as tensors, since only those can be written on every device.
    std::vector<ggml_tensor *> returned;
    std::vector<char> bytes;
    for (int64_t left = take(); left; left--) {
        ggml_tensor * part = graph.take_reference();
        if (take()) {
            returned.push_back(part);
        }
        bytes.resize(ggml_nbytes(part));
        take(bytes.data(), bytes.size());
        ggml_backend_tensor_set(part, bytes.data(), 0, bytes.size());
    }
    ggml_cgraph * nodes = ggml_new_graph_custom(graph.context, graph.tensors.size(), false);
    for (ggml_tensor * node : graph.nodes) {
        ggml_build_forward_expand(nodes, node);
    }
    reply(DONE, ggml_backend_graph_compute(backend, nodes));
    for (ggml_tensor * part : returned) {
        bytes.resize(ggml_nbytes(part));
        ggml_backend_tensor_get(part, bytes.data(), 0, bytes.size());
        give(bytes.data(), bytes.size());
    }
}

static void serve() {
    const bool is_real = take() == COMPUTE;
    Graph graph(take());
    for (ggml_tensor * tensor : graph.tensors) graph.take_tensor(tensor);
    for (int64_t left = take(); left; left--) graph.take_buffer(is_real);
    for (ggml_tensor * tensor : graph.tensors) graph.place(tensor, is_real);
    for (int64_t left = take(); left; left--) graph.nodes.push_back(graph.take_reference());
    if (is_real) {
        return compute(graph);
    }
    bool supports_all = true;
    for (ggml_tensor * node : graph.nodes) {
        supports_all &= ggml_backend_supports_op(backend, node);
    }
    reply(DONE, supports_all);
}

int main(int, char ** arguments) {
    replies = dup(1);
    dup2(2, 1); // what ggml prints must not get among the replies
    watch_for_end();
    if (!(backend = ggml_backend_init_by_name(arguments[1], nullptr))) {
        reply(NO_DEVICE, 0);
        _exit(0);
    }
    const ggml_backend_dev_t device = ggml_backend_get_device(backend);
    types.push_back(ggml_backend_get_default_buffer_type(backend));
    auto list = (ggml_backend_dev_get_extra_bufts_t) address("ggml_backend_dev_get_extra_bufts");
    for (auto * type = list ? list(device) : nullptr; type && *type; type++) {
        types.push_back(*type);
    }
    const char * description = ggml_backend_dev_description(device);
    reply(DONE, types.size());
    give(__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
    give(strlen(description));
    give(description, strlen(description));
    for (;;) {
        serve();
    }
}
