// The work of all streams, as one graph. A node runs as soon as it may, and its clocks say what it had to
// wait for.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "machine.h"

namespace emulator {

// It is called until it is done.
struct Work : std::function<Progress(Task &, bool can_wait)> {
    // An update of a graph may change neither.
    std::string_view kind;
    std::vector<size_t> fixed;
};

struct Node : Task {
    Work work;                                    // none for an event or a wait
    bool starts_early = false, is_event = false;  // or a wait for one
    std::vector<std::shared_ptr<Node>> after;     // the first is the stream's previous node; any may be null
    Progress progress = Progress::stalled;
    Clock ended;
};

using NodePointer = std::shared_ptr<Node>;
using Graph = std::vector<NodePointer>;  // which never run, in an order that their edges allow

// These are for the body of a `call`.
NodePointer submit(Node);
void run_to_end(const NodePointer &);
cudaError_t wait_for(const NodePointer &);  // what the host does next then comes after it
cudaError_t wait_for_device();
cudaError_t learn(const Clock &);  // the host has waited for that

// In api_streams.cpp
enum class Returns { at_once, once_done, once_started, synchronized };
cudaError_t enqueue(cudaStream_t, Work, Returns = Returns::at_once, bool starts_early = false);
// For a graph: its nodes come after the stream's and after `last`, and both then come after its nodes.
using Submit = std::function<std::vector<NodePointer>(const NodePointer & start)>;
cudaError_t enqueue_between(cudaStream_t, NodePointer & last, const Submit &);
bool is_capturing(cudaStream_t);
cudaError_t unless_capturing(bool is_allowed_if_relaxed);  // for a call that cannot be part of a graph

// The accesses of a copy, or of a call of cuBLAS.
class HostAccesses {
  public:
    HostAccesses(const Task &, const char * name);
    void note(const void * pointer, size_t size, Manner);
    void start_part();  // nothing orders the parts of one call

  private:
    const Task & task;
    const char * name;
    Ordering ordering;
};

Work at_once(const char * name, std::function<void(HostAccesses &)>, std::vector<size_t> fixed = {});

}  // namespace emulator
