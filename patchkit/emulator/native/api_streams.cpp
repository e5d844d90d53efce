// The CUDA runtime: streams, events, and capturing them into graphs.
#include <set>
#include <thread>

#include "api.h"
#include "streams.h"

using namespace emulator;

namespace {

struct Capture {
    cudaStream_t origin;
    cudaStreamCaptureMode mode;
    std::thread::id thread = std::this_thread::get_id();
    Graph graph;
    bool is_broken = false, has_ended = false;

    cudaError_t fail(cudaError_t error) { return is_broken = true, error; }
};

// How far a stream has come. An event is a copy of that.
struct Position {
    NodePointer last, last_captured;
    std::shared_ptr<Capture> capture;

    bool is_captured() const { return capture && !capture->has_ended; }
};

struct Stream : Position {
    unsigned flags = cudaStreamDefault;
    u64 key = new_key();
};

struct Marker : Position {
    unsigned flags;
};

// Handles are numbers, and none is used twice. The maps outlive the program's destructors.
auto & streams = *new std::map<cudaStream_t, Stream>{{cudaStreamLegacy, {}}};
auto & markers = *new std::map<cudaEvent_t, Marker>;

cudaStream_t handle_of(cudaStream_t given) {
    thread_local cudaStream_t own = nullptr;
    if (given == cudaStreamPerThread && !own) streams[own = cudaStream_t(new_key())];
    return given == cudaStreamPerThread ? own : given ? given : cudaStreamLegacy;
}

// The legacy stream and the blocking streams wait for each other.
template <class Visit> void each_partner(const Stream & stream, Visit visit) {
    Stream & legacy = streams[cudaStreamLegacy];
    if (&stream != &legacy) return stream.flags & cudaStreamNonBlocking ? void() : visit(legacy);
    for (auto & [handle, other] : streams)
        if (&other != &legacy && !(other.flags & cudaStreamNonBlocking)) visit(other);
}

template <class Body> cudaError_t on_stream(cudaStream_t handle, Body body) {
    const auto found = streams.find(handle_of(handle));
    if (found == streams.end()) return cudaErrorInvalidResourceHandle;
    cudaError_t error = cudaSuccess;
    each_partner(found->second, [&](Stream & other) {
        if (other.is_captured()) error = other.capture->fail(cudaErrorStreamCaptureImplicit);
    });
    return error ? error : body(found->second);
}

template <class Body> cudaError_t with_stream(cudaStream_t handle, Body body) {
    return call([&] { return on_stream(handle, body); });
}

template <class Body> cudaError_t with_marker(cudaEvent_t handle, Body body) {
    return call(
        [&] { return markers.count(handle) ? body(markers[handle]) : cudaErrorInvalidResourceHandle; });
}

cudaError_t append(Stream & stream, Node node, const NodePointer & awaited = nullptr) {
    node.stream = stream.key, node.is_event = !node.work;
    node.after = {stream.is_captured() ? stream.last_captured : stream.last, awaited};
    if (stream.is_captured()) {
        stream.last_captured = stream.capture->graph.emplace_back(std::make_shared<Node>(std::move(node)));
        return stream.capture->is_broken ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
    }
    each_partner(stream, [&](Stream & other) { node.after.push_back(other.last); });
    stream.last = submit(std::move(node));
    return cudaSuccess;
}

// A query that finds the work done orders the host after it, as a wait does. The first one about any work
// does not, so that a program which ignores the answer has its race.
cudaError_t synchronize(const Position & it, cudaError_t if_captured, bool only_asks) {
    if (it.is_captured()) return it.capture->fail(if_captured);
    const NodePointer last = it.last;
    HostThread & thread = host_thread();
    if (!only_asks || !last) return wait_for(last);
    // Only a loop that polls may get through, and not a few queries whose answers are ignored.
    const auto time = std::chrono::steady_clock::now();
    if (!(thread.known | thread.asked).covers(last->ended))
        thread.asked |= last->ended, thread.queries = 0, thread.first_query = time;
    const bool polls =
        ++thread.queries > 100 || (thread.queries > 8 && time - thread.first_query > std::chrono::seconds(1));
    const bool is_ready = last->progress == Progress::done && (polls || thread.known.covers(last->ended));
    return is_ready ? wait_for(last) : cudaErrorNotReady;
}

cudaError_t synchronize(cudaStream_t handle, bool only_asks) {
    return with_stream(handle, [&](Stream & stream) {
        if (handle_of(handle) == cudaStreamLegacy) append(stream, {});
        return synchronize(stream, cudaErrorStreamCaptureUnsupported, only_asks);
    });
}

cudaError_t synchronize(cudaEvent_t handle, bool only_asks) {
    return with_marker(handle, [&](Marker & it) {
        if (it.last_captured && it.capture && it.capture->has_ended) return cudaErrorCapturedEvent;
        return synchronize(it, cudaErrorCapturedEvent, only_asks);
    });
}

bool is_joined(const Graph & graph, const NodePointer & last) {
    std::set<NodePointer> reached = {last};
    for (auto node = graph.rbegin(); node != graph.rend(); ++node) {
        if (reached.count(*node))
            reached.insert((*node)->after.begin(), (*node)->after.end());
        else if ((*node)->work)
            return false;
    }
    return true;
}

}  // namespace

cudaError_t emulator::enqueue(cudaStream_t handle, Work work, Returns returns, bool starts_early) {
    return on_stream(handle, [&](Stream & stream) {
        Node node;
        node.work = std::move(work), node.starts_early = starts_early;
        if (const cudaError_t error = append(stream, std::move(node)); error || stream.is_captured())
            return error;
        if (returns == Returns::at_once) return cudaSuccess;
        const NodePointer last = stream.last;
        run_to_end(last);
        return returns == Returns::once_done
                   ? cudaSuccess
                   : learn(returns == Returns::once_started ? last->awaited : last->ended);
    });
}

cudaError_t emulator::enqueue_between(cudaStream_t handle, NodePointer & last, const Submit & body) {
    return on_stream(handle, [&](Stream & stream) {
        if (stream.is_captured()) report::lacks("a way to launch a graph into a capture");
        append(stream, {}, last);
        Node end;
        end.stream = stream.key, end.after = body(stream.last);
        return last = stream.last = submit(std::move(end)), cudaSuccess;
    });
}

bool emulator::is_capturing(cudaStream_t handle) {
    const auto found = streams.find(handle_of(handle));
    return found != streams.end() && found->second.is_captured();
}

cudaError_t emulator::unless_capturing(bool is_allowed_if_relaxed) {
    for (const auto & [handle, stream] : streams) {
        if (!stream.is_captured()) continue;
        Capture & capture = *stream.capture;
        const bool is_own = capture.thread == std::this_thread::get_id();
        const bool forbids = capture.mode == cudaStreamCaptureModeGlobal ||
                             (capture.mode == cudaStreamCaptureModeThreadLocal && is_own);
        if (forbids || !is_allowed_if_relaxed) return capture.fail(cudaErrorStreamCaptureUnsupported);
    }
    return cudaSuccess;
}

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t * stream, unsigned flags) {
    return call([&] {
        if (!stream || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
        return streams[*stream = cudaStream_t(new_key())].flags = flags, cudaSuccess;
    });
}

cudaError_t cudaStreamCreate(cudaStream_t * stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t * stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned * flags) {
    return with_stream(handle, [&](Stream & stream) { return answer(flags, stream.flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    return with_stream(handle, [&](Stream & stream) {
        if (handle_of(handle) != handle || handle == cudaStreamLegacy) return cudaErrorInvalidResourceHandle;
        if (stream.is_captured() && stream.capture->origin == handle) stream.capture->has_ended = true;
        // The legacy stream still waits for what a blocking one leaves behind.
        static const cudaStream_t heir = cudaStream_t(new_key());
        if (!(stream.flags & cudaStreamNonBlocking)) {
            Node both;
            both.stream = streams[heir].key, both.after = {streams[heir].last, stream.last};
            streams[heir].last = submit(std::move(both));
        }
        return streams.erase(handle), cudaSuccess;
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return synchronize(stream, false); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return synchronize(stream, true); }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void * argument) {
    const auto work = [=](Task & task, bool) {
        return run_host_function(task, [=] { function(argument); }), Progress::done;
    };
    return call([&] { return enqueue(stream, {work, "a host function"}); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void * argument,
                                  unsigned) {
    using Call = std::function<void()>;
    const auto call_once = [](void * it) { (*std::unique_ptr<Call>((Call *) it))(); };
    return with_stream(stream,
                       [](Stream & it) {
                           return it.is_captured() ? it.capture->fail(cudaErrorStreamCaptureUnsupported)
                                                   : cudaSuccess;
                       })
               ?: cudaLaunchHostFunc(stream, call_once,
                                     new Call([=] { function(stream, cudaSuccess, argument); }));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t * event, unsigned flags) {
    return call([&] {
        if (!event || flags >= 2 * cudaEventInterprocess) return cudaErrorInvalidValue;
        return markers[*event = cudaEvent_t(new_key())].flags = flags, cudaSuccess;
    });
}

cudaError_t cudaEventCreate(cudaEvent_t * event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return synchronize(event, false); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return synchronize(event, true); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return with_marker(event, [&](Marker &) { return markers.erase(event), cudaSuccess; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    return with_marker(event, [&](Position & marker) {
        return on_stream(handle, [&](Stream & stream) {
            const cudaError_t error = append(stream, {});
            marker = stream.is_captured() ? Position(stream) : Position{stream.last};
            return error;
        });
    });
}

cudaError_t cudaEventElapsedTime(float * milliseconds, cudaEvent_t start, cudaEvent_t end) {
    for (const cudaEvent_t event : {start, end}) {
        const auto check = [](Marker & it) {
            const bool is_timed = (it.last || it.is_captured()) && !(it.flags & cudaEventDisableTiming);
            return is_timed ? cudaSuccess : cudaErrorInvalidResourceHandle;
        };
        if (const cudaError_t error = with_marker(event, check) ?: cudaEventQuery(event)) return error;
    }
    return report::invented_time(), answer(milliseconds, 1);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
    if (flags) report::lacks("the flags of cudaStreamWaitEvent");
    return with_marker(event, [&](Marker & marker) {
        return on_stream(handle, [&](Stream & stream) {
            if (!marker.is_captured() && stream.is_captured() && marker.last)
                return stream.capture->fail(cudaErrorStreamCaptureIsolation);
            if (!marker.is_captured()) return append(stream, {}, marker.capture ? nullptr : marker.last);
            if (handle_of(handle) == cudaStreamLegacy)
                return marker.capture->fail(cudaErrorStreamCaptureImplicit);
            if (!stream.is_captured()) stream.capture = marker.capture, stream.last_captured = nullptr;
            if (stream.capture != marker.capture) return stream.capture->fail(cudaErrorStreamCaptureMerge);
            return append(stream, {}, marker.last_captured);
        });
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    return with_stream(handle, [&](Stream & stream) {
        if (handle_of(handle) == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
        if (stream.is_captured()) return cudaErrorIllegalState;
        if (mode > cudaStreamCaptureModeRelaxed) return cudaErrorInvalidValue;
        stream.capture.reset(new Capture{handle_of(handle), mode}), stream.last_captured = nullptr;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus * status) {
    return call([&] {
        const auto found = streams.find(handle_of(handle));
        if (found == streams.end()) return cudaErrorInvalidResourceHandle;
        const Stream & stream = found->second;
        *status = !stream.is_captured()       ? cudaStreamCaptureStatusNone
                  : stream.capture->is_broken ? cudaStreamCaptureStatusInvalidated
                                              : cudaStreamCaptureStatusActive;
        bool is_implicit = false;  // which here breaks no capture
        each_partner(stream, [&](Stream & other) { is_implicit |= other.is_captured(); });
        return is_implicit ? cudaErrorStreamCaptureImplicit : cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t * graph) {
    return with_stream(handle, [&](Stream & stream) {
        *graph = nullptr;
        if (!stream.is_captured()) return cudaErrorIllegalState;
        Capture & capture = *stream.capture;
        if (capture.origin != handle_of(handle)) return capture.fail(cudaErrorStreamCaptureUnmatched);
        if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id())
            return capture.fail(cudaErrorStreamCaptureWrongThread);
        capture.has_ended = true;
        if (capture.is_broken) return cudaErrorStreamCaptureInvalidated;
        if (!is_joined(capture.graph, stream.last_captured)) return cudaErrorStreamCaptureUnjoined;
        return *graph = cudaGraph_t(new Graph(std::move(capture.graph))), cudaSuccess;
    });
}
}
