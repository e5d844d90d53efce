
// Follows hook.inc. It shows results.py each graph before and after it is computed, and what the program reads back.
// That moves no memory and repeats no node, so an unwatched run can do it too.
namespace patchkit {

static thread_local bool is_computing = false;

struct unread { // bytes that are the program's once it has waited
    const void * awaited; // a backend or a scheduler
    ggml_tensor tensor;
    const void * data;
    size_t size;
    const char * kind = "read ";
};
static auto & pending = lasting<std::list<unread>>();

static void note_read(const unread & it) {
    if (is_inside || is_computing || !(is_mode("watch") || is_mode("results") || is_mode("reads"))) return;
    const lock mine(turn);
    if (it.awaited) return pending.push_back(it);
    const ggml_type type = it.tensor.type;
    connection tracer;
    tracer.put(it.kind + name_of(&it.tensor) + ggml_type_name(type) + " " + word(ggml_blck_size(type)) + word(ggml_type_size(type)) + word(it.size) + "\n");
    tracer.put(it.data, it.size);
}

static void note_wait(const void * awaited, ggml_backend_t * backends = nullptr, int count = 0) {
    if (is_inside || is_computing) return;
    const lock mine(turn);
    pending.remove_if([&](const unread & it) {
        const bool is_due = it.awaited == awaited || std::count(backends, backends + count, it.awaited);
        if (is_due) note_read({nullptr, it.tensor, it.data, it.size, it.kind});
        return is_due;
    });
}

static ggml_status recorded(const whole_graph & whole, std::vector<ggml_backend_t> backends, const std::function<ggml_status()> & compute) {
    if (is_inside || is_computing) return compute();
    const scoped computing(is_computing, true);
    const auto show = [&](const char * when) {
        if (!is_mode("watch") && !is_mode("results")) return;
        for (ggml_backend_t it : backends) ggml_backend_synchronize(it);
        const lock mine(turn);
        stop(described(when, whole, nullptr));
    };
    show("before");
    const ggml_status status = compute();
    if (status == GGML_STATUS_SUCCESS) show("after");
    return status;
}

} // namespace patchkit

static ggml_status ggml_backend_sched_compute_splits(ggml_backend_sched_t sched) {
    using namespace patchkit;
    const auto compute = [&] { return patchkit_ggml_backend_sched_compute_splits(sched); };
    if (is_plain) return compute();
    const whole_graph & whole = (lock(turn), scheduled[sched]);
    const ggml_status status = recorded(whole, {sched->backends, sched->backends + sched->n_backends}, [&] { return is_watched() ? watch(whole, sched, compute) : compute(); });
    const lock mine(turn);
    pending.remove_if([&](const unread & it) { return it.awaited == sched; });
    for (int i = 0; i < whole.graph.n_nodes && !is_mode("results"); i++) { // a program needs no call to read the host's memory
        const ggml_tensor * it = whole.graph.nodes[i];
        if (it->data && is_on_host(it) && (it->flags & GGML_TENSOR_FLAG_OUTPUT || i + 1 == whole.graph.n_nodes)) note_read({sched, *it, it->data, ggml_nbytes(it), "ready "});
    }
    return status;
}

void ggml_backend_synchronize(ggml_backend_t backend) {
    patchkit_ggml_backend_synchronize(backend), patchkit::note_wait(backend);
}

void ggml_backend_sched_synchronize(ggml_backend_sched_t sched) {
    patchkit_ggml_backend_sched_synchronize(sched), patchkit::note_wait(sched, sched->backends, sched->n_backends);
}
