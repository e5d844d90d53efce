#include "streams.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <thread>
#include <utility>

#include "api.h"
#include "memory.h"

namespace emulator {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 5s;  // with a kernel that waits for another thread of the host

auto & unfinished = *new std::list<NodePointer>;  // in the order of submission
Clock & all_ended = *new Clock;

bool is_done(const NodePointer & node) { return !node || node->progress == Progress::done; }

void start(Node & node) {
    node.started = ++now, node.awaited = node.known;
    for (const NodePointer & earlier : node.after) {
        if (!earlier) continue;
        node.awaited |= earlier->ended;
        node.known |= node.starts_early && &earlier == &node.after[0] ? earlier->passed_on : earlier->ended;
    }
    node.passed_on = node.known, node.after.clear();
}

void advance(Node & node, bool can_wait) {
    if (!node.started) start(node);
    const bool has_work = bool(node.work);
    node.progress = has_work && !kernel_failure ? node.work(node, can_wait) : Progress::done;
    if (node.progress != Progress::done) return;
    node.work = {}, node.ended = has_work ? node.awaited | Clock(node.stream, now) : node.awaited;
    all_ended |= node.ended;
}

// Gives each node that may run one turn, and another while that may have released an earlier one.
void advance_all() {
    for (bool has_ended = true; std::exchange(has_ended, false);)
        unfinished.remove_if([&](const NodePointer & node) {
            if (!is_done(node) && std::all_of(node->after.begin(), node->after.end(), is_done))
                advance(*node, true);
            return has_ended |= is_done(node), is_done(node);
        });
    if (std::exchange(is_device_waiting, !unfinished.empty()) != !unfinished.empty()) HostPages::update();
}

void let_others_call() { api_lock.unlock(), std::this_thread::sleep_for(1ms), api_lock.lock(); }

// A kernel that waits for the host must go on when the host makes no further call.
void go_on_in_background() {
    static bool is_running = false;
    if (std::exchange(is_running, true)) return;
    std::thread([] {
        const std::lock_guard hold(api_lock);
        while (!unfinished.empty()) let_others_call(), advance_all();
        is_running = false;
    }).detach();
    [[maybe_unused]] static const int once = atexit([] { call(wait_for_device); });
}

}  // namespace

NodePointer submit(Node given) {
    const NodePointer node = unfinished.emplace_back(std::make_shared<Node>(std::move(given)));
    if (node->work) report::note_program(report::Deed::worked), check_threads();
    HostPages::close(), node->known = host_thread().known, node->rumoured = rumoured;
    advance_all();
    if (!unfinished.empty()) go_on_in_background();
    return node;
}

void run_to_end(const NodePointer & node) {
    const auto is_any = [](Progress progress) {
        return std::any_of(unfinished.begin(), unfinished.end(),
                           [=](const NodePointer & it) { return it->progress == progress; });
    };
    auto deadline = std::chrono::steady_clock::now() + patience;
    while (!is_done(node)) {
        const u64 before = changes;
        advance_all();
        if (is_done(node) || changes != before || is_any(Progress::spinning))
            deadline = std::chrono::steady_clock::now() + patience;
        else if (!is_any(Progress::polling_host) || std::chrono::steady_clock::now() > deadline)
            advance(*unfinished.front(), false);
        if (!is_done(node)) let_others_call();
    }
}

cudaError_t learn(const Clock & more) {
    if (!host_thread().known.covers(more)) check_threads();
    return hear(more), HostPages::update(), kernel_failure;
}

cudaError_t wait_for(const NodePointer & node) {
    run_to_end(node);
    return node ? learn(node->ended) : kernel_failure;
}

cudaError_t wait_for_device() {
    while (!unfinished.empty()) run_to_end(NodePointer(unfinished.back())), advance_all();
    return learn(all_ended);
}

HostAccesses::HostAccesses(const Task & task, const char * name) : task(task), name(name) { start_part(); }

void HostAccesses::start_part() { ordering.start(task, std::make_shared<Agent>(task, name)); }

void HostAccesses::note(const void * pointer, size_t size, Manner manner) {
    const Region region = memory::find(u64(pointer));
    if (!size) return;
    if (!region.holds(u64(pointer), size)) return check_pageable(task.known);
    if (region.pages) region.pages->note(*ordering.agent, u64(pointer), size, manner & writing);
    region.shadow->access(ordering, ordering.event(0, 0, manner), 0, u64(pointer) - region.start, size);
}

Work at_once(const char * name, std::function<void(HostAccesses &)> body, std::vector<size_t> fixed) {
    const auto run = [=](Task & task, bool) {
        HostAccesses accesses(task, name);
        body(accesses);
        task.passed_on = task.awaited | Clock(task.stream, now);  // only a kernel lets the next start early
        return Progress::done;
    };
    return {run, name, std::move(fixed)};
}

}  // namespace emulator
