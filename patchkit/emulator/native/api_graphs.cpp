// The CUDA runtime: graphs, however they were made.
#include <algorithm>
#include <set>
#include <vector>

#include "api.h"
#include "streams.h"

using namespace emulator;

namespace {

// Its nodes are the graph's, so that a handle of one still names it.
struct Instance {
    Graph graph;
    std::map<Node *, Work> changed;
    std::map<u64, u64> keys;  // each launch waits for the one before, so its branches keep their keys
    NodePointer last;
};

// A handle's address is never used again, so that a stale one is known.
auto & destroyed = *new std::set<void *>;

bool is_live(void * handle) {
    const std::lock_guard hold(api_lock);
    return handle && !destroyed.count(handle);
}

template <class T> cudaError_t destroy(T * it) {
    return call(
        [&] { return is_live(it) ? (*it = {}, destroyed.insert(it), cudaSuccess) : cudaErrorInvalidValue; });
}

// Its nodes as CUDA counts them, and the numbers of those that each comes straight after.
auto topology(const Graph & graph) {
    std::vector<const Node *> nodes;
    std::vector<std::set<size_t>> edges;
    std::map<NodePointer, std::set<size_t>> stands_for;
    for (const NodePointer & node : graph) {
        std::set<size_t> after;
        for (const NodePointer & it : node->after) after.insert(stands_for[it].begin(), stands_for[it].end());
        stands_for[node] = node->is_event ? after : std::set{nodes.size()};
        if (!node->is_event) nodes.push_back(node.get()), edges.push_back(after);
    }
    return std::pair(nodes, edges);
}

cudaGraphExecUpdateResult check_update(const Graph & old, const Graph & updated) {
    const auto [before, old_edges] = topology(old);
    const auto [after, edges] = topology(updated);
    if (edges != old_edges) return cudaGraphExecUpdateErrorTopologyChanged;
    for (size_t i = 0; i < after.size(); ++i) {
        if (after[i]->work.kind != before[i]->work.kind) return cudaGraphExecUpdateErrorNodeTypeChanged;
        if (after[i]->work.fixed != before[i]->work.fixed) return cudaGraphExecUpdateErrorParametersChanged;
    }
    return cudaGraphExecUpdateSuccess;
}

NodePointer find(const Graph & graph, cudaGraphNode_t handle) {
    const auto found = std::find_if(graph.begin(), graph.end(),
                                    [=](const NodePointer & it) { return it.get() == (Node *) handle; });
    return found == graph.end() ? nullptr : *found;
}

// `give` is the call that would give the node's work to a stream. A capture gets that work.
template <class Call> cudaError_t work_of(Call give, Work & work) {
    cudaStream_t stream;
    cudaGraph_t graph = nullptr;
    const cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ?: cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) ?: give(stream);
    cudaStreamEndCapture(stream, &graph), cudaStreamDestroy(stream);
    if (graph && !((Graph *) graph)->empty()) work = ((Graph *) graph)->back()->work;
    return delete (Graph *) graph, error;
}

template <class Call> cudaError_t add_node(cudaGraphNode_t * handle, cudaGraph_t graph,
                                           const cudaGraphNode_t * after, size_t count, Call give) {
    const NodePointer node = std::make_shared<Node>();
    return work_of(give, node->work) ?: call([&] {
        if (!is_live(graph)) return cudaErrorInvalidValue;
        node->stream = new_key(), node->after = {nullptr};
        for (size_t i = 0; i < count; ++i)
            if (!node->after.emplace_back(find(*(Graph *) graph, after[i]))) return cudaErrorInvalidValue;
        return ((Graph *) graph)->push_back(node), *handle = cudaGraphNode_t(node.get()), cudaSuccess;
    });
}

auto launching(const cudaKernelNodeParams * it) {
    if (it->extra) report::lacks("the field `extra` of a kernel's node");
    return [=](cudaStream_t stream) {
        return cudaLaunchKernel(it->func, it->gridDim, it->blockDim, it->kernelParams, it->sharedMemBytes,
                                stream);
    };
}

}  // namespace

#define NODE cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count
#define ADD(...) return add_node(node, graph, after, count, [&](cudaStream_t stream) { return __VA_ARGS__; })

extern "C" {

cudaError_t cudaGraphCreate(cudaGraph_t * graph, unsigned) { return answer(graph, new Graph); }
cudaError_t cudaGraphAddEmptyNode(NODE) { ADD(cudaSuccess); }
cudaError_t cudaGraphAddKernelNode(NODE, const cudaKernelNodeParams * it) { ADD(launching(it)(stream)); }
cudaError_t cudaGraphAddHostNode(NODE, const cudaHostNodeParams * it) {
    ADD(cudaLaunchHostFunc(stream, it->fn, it->userData));
}
cudaError_t cudaGraphAddMemcpyNode1D(NODE, void * to, const void * from, size_t size, cudaMemcpyKind kind) {
    ADD(cudaMemcpyAsync(to, from, size, kind, stream));
}

cudaError_t cudaGraphAddMemcpyNode(NODE, const cudaMemcpy3DParms * it) {
    const cudaPos &to = it->dstPos, &from = it->srcPos;
    if (it->srcArray || it->dstArray || it->extent.depth != 1 ||
        to.x | to.y | to.z | from.x | from.y | from.z)
        report::lacks("a node that copies with an array, a depth or an offset");
    ADD(cudaMemcpy2DAsync(it->dstPtr.ptr, it->dstPtr.pitch, it->srcPtr.ptr, it->srcPtr.pitch,
                          it->extent.width, it->extent.height, it->kind, stream));
}

cudaError_t cudaGraphAddMemsetNode(NODE, const cudaMemsetParams * it) {
    if (it->height != 1 || (it->value ^ u8(it->value) * 0x01010101u) & low_bits<u32>(8 * it->elementSize))
        report::lacks("a node that sets several rows, or bytes that differ");
    ADD(cudaMemsetAsync(it->dst, it->value, it->width * it->elementSize, stream));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t * nodes, size_t * count) {
    return call([&] {
        if (!is_live(graph)) return cudaErrorInvalidValue;
        size_t found = 0;
        if (nodes) std::fill_n(nodes, *count, nullptr);
        for (const NodePointer & it : *(Graph *) graph) {
            if (it->is_event || (nodes && found == *count)) continue;
            if (nodes) nodes[found] = cudaGraphNode_t(it.get());
            ++found;
        }
        return *count = found, cudaSuccess;
    });
}

cudaError_t cudaGraphClone(cudaGraph_t * clone, cudaGraph_t graph) {
    return is_live(graph) ? answer(clone, new Graph(*(Graph *) graph)) : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t instance, cudaGraphNode_t node,
                                             const cudaKernelNodeParams * it) {
    if (!is_live(instance) || !find(((Instance *) instance)->graph, node))
        return refuse(cudaErrorInvalidValue);
    Work work;
    return work_of(launching(it), work)
               ?: call([&] { return ((Instance *) instance)->changed[(Node *) node] = work, cudaSuccess; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t * instance, cudaGraph_t graph, unsigned long long) {
    return is_live(graph) ? answer(instance, new Instance{*(Graph *) graph})
                          : refuse(cudaErrorInvalidValue);
}

#if CUDART_VERSION >= 12000
cudaError_t cudaGraphInstantiate(cudaGraphExec_t * instance, cudaGraph_t graph, unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(instance, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t instance, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo * info) {
    return call([&] {
        if (!is_live(instance) || !is_live(graph)) return cudaErrorInvalidValue;
        Graph &old = ((Instance *) instance)->graph, &updated = *(Graph *) graph;
        *info = {check_update(old, updated), nullptr, nullptr};
        if (info->result != cudaGraphExecUpdateSuccess) return cudaErrorGraphExecUpdateFailure;
        return old = updated, ((Instance *) instance)->changed.clear(), cudaSuccess;
    });
}
#endif

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t handle) {
    Instance * it = (Instance *) instance;
    const auto submit_all = [&](const NodePointer & start) {
        std::map<NodePointer, NodePointer> copies = {{nullptr, start}};
        std::vector<NodePointer> all = {start};
        for (const NodePointer & node : it->graph) {
            Node copy = *node;
            if (it->changed.count(node.get())) copy.work = it->changed[node.get()];
            copy.stream = it->keys.try_emplace(node->stream, new_key()).first->second;
            for (NodePointer & earlier : copy.after) earlier = copies.at(earlier);
            all.push_back(copies[node] = submit(std::move(copy)));
        }
        return all;
    };
    return call(
        [&] { return is_live(it) ? enqueue_between(handle, it->last, submit_all) : cudaErrorInvalidValue; });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return nothing_to_do(); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy((Graph *) graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) { return destroy((Instance *) instance); }
}
