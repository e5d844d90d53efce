
// Follows transfers.inc. An allocator or the scheduler must leave a graph as the program gave it, and keep tensors apart.
extern "C" decltype(ggml_gallocr_alloc_graph) patchkit_ggml_gallocr_alloc_graph;
extern "C" decltype(ggml_gallocr_reserve_n) patchkit_ggml_gallocr_reserve_n;
extern "C" decltype(ggml_tallocr_alloc) patchkit_ggml_tallocr_alloc;
extern "C" decltype(ggml_tallocr_new) patchkit_ggml_tallocr_new;

namespace patchkit {

// The scheduler's copy of an operand is checked when it is made.
static bool is_unchanged(const ggml_tensor & was, const ggml_tensor & it) {
    const auto same = [](const auto & a, const auto & b) { return !memcmp(&a, &b, sizeof a); };
    const auto same_or_copy = [](ggml_tensor * a, ggml_tensor * b) { return a == b || (a && b && b->op == GGML_OP_NONE && strchr(b->name, '#')); };
    return was.op == it.op && was.type == it.type && same(was.ne, it.ne) && same(was.nb, it.nb) && same(was.op_params, it.op_params)
        && was.view_src == it.view_src && was.view_offs == it.view_offs && !(was.flags & ~it.flags & GGML_TENSOR_FLAG_OUTPUT)
        && std::equal(was.src, was.src + GGML_MAX_SRC, it.src, same_or_copy);
}

static bool lay_out(const ggml_cgraph & graph, const std::function<bool()> & call) {
    if (!is_watched() || is_counted) return call();
    std::map<const ggml_tensor *, ggml_tensor> before;
    for (int i = 0; i < graph.n_nodes; i++) before[graph.nodes[i]] = *graph.nodes[i];
    for (int i = 0; i < graph.n_leafs; i++) before[graph.leafs[i]] = *graph.leafs[i];
    const auto given = computed(graph);
    const bool fits = call();
    const auto left = computed(graph);
    const bool is_rewritten = std::any_of(before.begin(), before.end(), [](auto & it) { return !is_unchanged(it.second, *it.first); });
    if (!fits || (given == left && !is_rewritten)) return fits;
    std::set<const ggml_tensor *> seen;
    std::string tensors, orders;
    for (const auto & nodes : {given, left}) {
        for (const ggml_tensor * it : nodes) describe(it, true, seen, tensors), orders += pointer(it);
        orders += "\n";
    }
    connection().put("layout " + word(seen.size()) + word(is_rewritten) + "\n" + tensors + orders);
    return fits;
}

static auto & placed = *new std::map<ggml_backend_buffer_t, std::map<char *, char *>>; // by a tallocr: each tensor's start and end

} // namespace patchkit

bool ggml_gallocr_alloc_graph(ggml_gallocr_t allocator, ggml_cgraph * graph) {
    return patchkit::lay_out(*graph, [&] { return patchkit_ggml_gallocr_alloc_graph(allocator, graph); });
}

bool ggml_gallocr_reserve_n(ggml_gallocr_t allocator, ggml_cgraph * graph, const int * nodes, const int * leafs) {
    return patchkit::lay_out(*graph, [&] { return patchkit_ggml_gallocr_reserve_n(allocator, graph, nodes, leafs); });
}

bool ggml_backend_sched_reserve(ggml_backend_sched_t sched, ggml_cgraph * graph) {
    return patchkit::lay_out(*graph, [&] { return patchkit_ggml_backend_sched_reserve(sched, graph); });
}

// The scheduler puts a copy in the place of each operand that another backend has.
bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, ggml_cgraph * graph) {
    std::map<ggml_tensor **, ggml_tensor *> operands;
    for (int i = 0; i < graph->n_nodes; i++) for (ggml_tensor *& it : graph->nodes[i]->src) if (it) operands[&it] = it;
    const bool fits = patchkit::lay_out(*graph, [&] { return patchkit_ggml_backend_sched_alloc_graph(sched, graph); });
    const patchkit::lock mine(patchkit::turn);
    auto & whole = patchkit::scheduled[sched] = {*graph};
    for (auto [place, original] : operands) {
        if (*place && *place != original && (*place)->op == GGML_OP_NONE) whole.copies.emplace(*place, original);
    }
    return fits;
}

ggml_tallocr ggml_tallocr_new(ggml_backend_buffer_t buffer) {
    const patchkit::lock mine(patchkit::turn);
    patchkit::placed.erase(buffer);
    return patchkit_ggml_tallocr_new(buffer);
}

auto ggml_tallocr_alloc(ggml_tallocr * allocator, ggml_tensor * it) -> decltype(patchkit_ggml_tallocr_alloc(allocator, it)) {
    using namespace patchkit;
    const on_return check{[it] {
        if (!is_checked(it, {nullptr, 0, 1})) return;
        const lock mine(turn);
        auto & earlier = placed[it->buffer];
        char * const start = (char *) it->data, * const end = start + ggml_nbytes(it);
        const auto next = earlier.lower_bound(end);
        if (next != earlier.begin() && std::prev(next)->second > start) report("ggml_tallocr_alloc", it, "it overlaps an earlier tensor");
        earlier[start] = end;
    }};
    return patchkit_ggml_tallocr_alloc(allocator, it);
}
