// The CUDA runtime: streams, events and graphs. Work runs at once, unless its stream is being captured.
#include <map>
#include <memory>
#include <vector>

#include "api.h"

using namespace emulator;

namespace {

using Graph = std::vector<Work>;  // in the order of its capture, which is one that its edges allow

// The graph that each stream or event is a part of, while that is being captured.
std::map<const void *, Graph *> & captures = *new std::map<const void *, Graph *>;

bool is_relaxed = false;  // the mode of the last capture

Graph * capture_of(const void * handle) {
    const auto found = captures.find(handle);
    return found == captures.end() ? nullptr : found->second;
}

// Nothing is ever pending, so a stream or an event is no more than its number.
template <class Handle> cudaError_t create(Handle * handle) {
    static u64 last = 0x100;  // above the numbers of the default streams
    return call([&] { return *handle = Handle(++last), cudaSuccess; });
}

cudaError_t synchronize(const void * handle, cudaError_t if_captured) {
    return call([&] { return capture_of(handle) ? if_captured : cudaSuccess; });
}

}  // namespace

cudaError_t emulator::enqueue(cudaStream_t stream, Work work) {
    Graph * graph = capture_of(stream);
    graph ? graph->push_back(std::move(work)) : work();
    return cudaSuccess;
}

cudaError_t emulator::unless_capturing(bool is_allowed_if_relaxed) {
    for (const auto & [handle, graph] : captures)
        if (graph && !(is_relaxed && is_allowed_if_relaxed)) return cudaErrorStreamCaptureUnsupported;
    return cudaSuccess;
}

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t * stream) { return create(stream); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t * stream, unsigned) { return create(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return nothing_to_do(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return synchronize(stream, cudaErrorStreamCaptureUnsupported);
}

cudaError_t cudaEventCreate(cudaEvent_t * event) { return create(event); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t * event, unsigned) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return nothing_to_do(); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return synchronize(event, cudaErrorCapturedEvent); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return call([&] { return captures[event] = capture_of(stream), cudaSuccess; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    return call([&] {
        if (Graph * graph = capture_of(event)) captures[stream] = graph;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return call([&] {
        is_relaxed = mode == cudaStreamCaptureModeRelaxed;
        if (!stream || stream == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
        return capture_of(stream) ? cudaErrorIllegalState : (captures[stream] = new Graph, cudaSuccess);
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus * status) {
    return call([&] {
        *status = capture_of(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t * captured) {
    return call([&] {
        Graph * graph = capture_of(stream);
        for (auto & [handle, capture] : captures) capture = capture == graph ? nullptr : capture;
        *captured = cudaGraph_t(graph);
        return graph ? cudaSuccess : cudaErrorIllegalState;
    });
}

#if CUDART_VERSION >= 12000
cudaError_t cudaGraphInstantiate(cudaGraphExec_t * instance, cudaGraph_t graph, unsigned long long) {
    return answer(instance, new Graph(*(Graph *) graph));
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t instance, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo * info) {
    return call([&] {
        Graph &old = *(Graph *) instance, &updated = *(Graph *) graph;
        const bool fits = old.size() == updated.size();
        *info = {fits ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateErrorTopologyChanged, nullptr,
                 nullptr};
        return fits ? (old = updated, cudaSuccess) : cudaErrorGraphExecUpdateFailure;
    });
}
#endif

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
    return call([&] {
        for (const Work & work : *(Graph *) instance)
            if (!kernel_failure) enqueue(stream, work);
        return cudaSuccess;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete (Graph *) graph, nothing_to_do(); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
    return delete (Graph *) instance, nothing_to_do();
}
}
