
// Follows transfers.inc. The scheduler lets a backend change the order of a graph's nodes, which layout.py checks.
namespace patchkit {

static bool lay_out(const ggml_cgraph & graph, const std::function<bool()> & call) {
    if (!is_watched() || is_counted) return call();
    const std::vector<ggml_tensor *> nodes(graph.nodes, graph.nodes + graph.n_nodes);
    const std::string before = nodes_of(graph);
    const bool fits = call();
    if (!fits || nodes_of(graph) == before) return fits;
    std::set<const ggml_tensor *> seen;
    std::string tensors;
    for (const ggml_tensor * it : nodes) describe(it, true, seen, tensors);
    for (int i = 0; i < graph.n_nodes; i++) describe(graph.nodes[i], true, seen, tensors);
    connection().put("layout " + word(seen.size()) + "\n" + tensors + before + nodes_of(graph));
    return fits;
}

} // namespace patchkit

bool ggml_backend_sched_reserve(ggml_backend_sched_t sched, ggml_cgraph * graph) {
    return patchkit::lay_out(*graph, [&] { return patchkit_ggml_backend_sched_reserve(sched, graph); });
}

// The scheduler puts a copy in the place of each operand that another backend has.
bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, ggml_cgraph * graph) {
    if (patchkit::is_plain) return patchkit_ggml_backend_sched_alloc_graph(sched, graph);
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
