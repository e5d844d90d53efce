// Threads pass on their clocks through these functions of the C library's, and of OpenMP's. Atomics and pipes
// cannot be seen, which is what `rumoured` is for.
#include "host_threads.h"

#include <dlfcn.h>

#include <cstring>
#include <utility>

#include "host_pages.h"
#include "report.h"

namespace emulator {
namespace {

thread_local HostThread * self = nullptr;  // the emulator's own threads have none
thread_local bool is_forking = false;      // OpenMP is starting its threads, which run only in teams
std::atomic<int> unjoined = 0, teams = 0;
auto & host_functions = *new Clock;

// An allocator that is not the C library's may hold a lock of its own here, and `pass` allocates.
bool is_followed() {
    if (!self || CheckerLock::depth || is_in_host_function) return false;
    static const bool can_allocate = dlsym(RTLD_DEFAULT, "malloc") == dlsym(RTLD_DEFAULT, "__libc_malloc");
    return can_allocate;
}

// The thread leaves its clock with one object, such as a mutex, and takes what was left with another.
void pass(const void * released, const void * acquired, bool sleeps) {
    if (!is_followed() || !(has_called_cuda || sleeps || self->is_asleep)) return;
    const int error = errno;
    const std::lock_guard hold(checker_lock);
    const bool wakes = std::exchange(self->is_asleep, sleeps);
    static auto & left = *new std::map<const void *, Clock>;
    const Clock more = left.count(acquired) ? left[acquired] : Clock();
    if (released && self->known) HostPages::close(), left[released] |= self->known;
    if (has_called_cuda && (wakes || !self->known.covers(more))) hear(more), HostPages::update();
    errno = error;
}

using Any = void *;
using Function = int (*)(Any, Any, Any, Any, Any, Any, Any, Any);

// Older versions of glibc would give the oldest function of a name.
Function next_function(const char * name) {
    const bool has_versions = !strcmp(name, "pthread_cond_wait") || !strcmp(name, "pthread_cond_timedwait");
    return Function((has_versions ? dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2") : nullptr)
                        ?: dlsym(RTLD_NEXT, name));
}

// A thread's work, or a team's in OpenMP.
struct Start {
    Any (*function)(Any), argument;
    HostThread * thread;
};

Any run_thread(Any given) {
    struct Ending : Start {
        ~Ending() {  // pthread_exit comes here too
            pass(Any(pthread_self()), nullptr, true);
            const std::lock_guard hold(checker_lock);
            if (host_threads().erase(self), has_called_cuda) HostPages::update();
        }
    } const start = {*std::unique_ptr<Start>((Start *) given)};
    return self = start.thread, start.function(start.argument);
}

// A module of Python's may have a copy of OpenMP to itself.
Function openmp_function(const char * name, Any caller) {
    Dl_info module;
    if (const Any found = dlsym(RTLD_NEXT, name)) return Function(found);
    const Any found =
        dladdr(caller, &module) ? dlsym(dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name) : nullptr;
    if (!found || found == dlsym(RTLD_DEFAULT, name)) report::lacks("a way to find this program's OpenMP");
    return Function(found);
}

// Between two teams, OpenMP's threads run nothing of the program's, once a barrier has finished its tasks.
void run_member(const Start & team) {
    is_forking = false, pass(nullptr, &team, false), team.function(team.argument);
    ((void (*)()) openmp_function("GOMP_barrier", Any(team.function)))();
    pass(&team.thread, nullptr, self != team.thread);
}

}  // namespace

// Another library's constructor may start a thread before ours have run.
std::set<HostThread *> & host_threads() {
    static auto & running = *new std::set<HostThread *>;
    static const int once [[maybe_unused]] = pthread_atfork(nullptr, nullptr, [] {
        if (!CheckerLock::depth) new (&checker_lock) CheckerLock;
        self = nullptr, new (&running) std::set<HostThread *>;
    });
    return running;
}

HostThread & host_thread() {
    if (self) return *self;
    if (has_called_cuda && rumoured && !host_threads().empty())
        report::cannot_tell("a way to follow a thread of the host's that pthread_create did not start");
    return **host_threads().insert(self = new HostThread).first;
}

void hear(const Clock & more, HostThread & thread) { thread.known |= more, rumoured |= more; }

bool all_know(const Clock & clock, bool unless_asleep) {
    for (const HostThread * it : host_threads())
        if (!(unless_asleep && it->is_asleep) && !it->known.covers(clock)) return false;
    return !host_threads().empty();
}

// Their locks and their calls of CUDA order them as they happen to come.
void check_threads() {
    if (unjoined || (teams && host_threads().size() > 1))
        report::unchecked_threads("a way to try each order of the host's threads while the device is in use");
}

void check_pageable(const Clock & known) {
    if (!known.covers(host_functions))
        report::unchecked_threads("a way to tell whether a host function uses the pageable memory of a copy");
}

// It runs as soon as it may, so it is always the first to take a lock. That must not pass for a wait.
void run_host_function(const Task & task, const std::function<void()> & function) {
    HostThread own = {{}, {}, task.stream}, *caller = std::exchange(self, &own);
    if (caller) caller->is_asleep = true;
    host_functions |= Clock(task.stream, task.started);
    host_threads().insert(&own), hear(task.known), HostPages::update(), is_in_host_function = true;
    const int depth = std::exchange(CheckerLock::depth, 1);
    checker_lock.unlock(), function(), checker_lock.lock(), CheckerLock::depth = depth;
    if ((self = caller)) caller->is_asleep = false;
    host_threads().erase(&own), HostPages::update(), is_in_host_function = false;
}

extern "C" int pthread_create(pthread_t * id, const pthread_attr_t * options, Any (*function)(Any),
                              Any argument) {
    static const auto next = (decltype(&pthread_create)) dlsym(RTLD_NEXT, "pthread_create");
    if (CheckerLock::depth) return next(id, options, function, argument);
    const std::lock_guard hold(checker_lock);
    HostThread * thread = new HostThread{host_thread().known};
    if (host_threads().insert(thread), has_called_cuda) HostPages::update();
    const int error = next(id, options, run_thread, new Start{function, argument, thread});
    return error ? (host_threads().erase(thread), error) : (unjoined += !is_forking, 0);
}

// None of these has more arguments, or any but pointers and integers.
#define DEFINE(name)                                                           \
    int in_front_of_##name(Any, Any, Any, Any, Any, Any, Any, Any) asm(#name); \
    int in_front_of_##name(Any a, Any b, Any c, Any d, Any e, Any f, Any g, Any h)

DEFINE(pthread_join) {
    static const Function next = next_function("pthread_join");
    const int failure = (pass(nullptr, nullptr, true), next(a, b, c, d, e, f, g, h));
    unjoined -= !failure && !CheckerLock::depth && unjoined;
    return pass(nullptr, failure ? nullptr : a, false), failure;
}

#define WAITS(name, released, acquired, sleeps)                                              \
    DEFINE(name) {                                                                           \
        static const Function next = next_function(#name);                                   \
        const int failure = (pass(released, nullptr, sleeps), next(a, b, c, d, e, f, g, h)); \
        return pass(nullptr, failure && !released ? nullptr : acquired, false), failure;     \
    }
#define LOCKS(name) WAITS(name, Any(), a, false)
#define UNLOCKS(name) WAITS(name, a, Any(), false)
#define AWAITS(name) WAITS(name, Any(), a, true)
#define SLEEPS(name) WAITS(name, Any(), Any(), true)
#define FORKS(name)                                                                                       \
    DEFINE(name) {                                                                                        \
        Start team = {(Any(*)(Any)) a, b, self};                                                          \
        ++teams, is_forking = true;                                                                       \
        pass(&team, nullptr, false), openmp_function(#name, a)(Any(run_member), &team, c, d, e, f, g, h); \
        return --teams, pass(nullptr, &team.thread, false), 0;                                            \
    }

// clang-format off
LOCKS(pthread_mutex_lock) LOCKS(pthread_mutex_trylock) UNLOCKS(pthread_mutex_unlock)
LOCKS(pthread_rwlock_rdlock) LOCKS(pthread_rwlock_wrlock) UNLOCKS(pthread_rwlock_unlock)
AWAITS(sem_wait) AWAITS(sem_timedwait) AWAITS(sem_clockwait) LOCKS(sem_trywait) UNLOCKS(sem_post)
WAITS(pthread_cond_wait, b, b, true) WAITS(pthread_cond_timedwait, b, b, true)
WAITS(pthread_cond_clockwait, b, b, true) WAITS(pthread_barrier_wait, a, a, true)
SLEEPS(sleep) SLEEPS(usleep) SLEEPS(nanosleep) SLEEPS(clock_nanosleep) SLEEPS(poll) SLEEPS(epoll_wait)
FORKS(GOMP_parallel) FORKS(GOMP_parallel_sections) FORKS(GOMP_parallel_loop_dynamic)
FORKS(GOMP_parallel_loop_guided) FORKS(GOMP_parallel_loop_runtime) FORKS(GOMP_parallel_loop_nonmonotonic_dynamic)
FORKS(GOMP_parallel_loop_nonmonotonic_guided) FORKS(GOMP_parallel_loop_maybe_nonmonotonic_runtime)
FORKS(GOMP_parallel_loop_nonmonotonic_runtime)
// clang-format on

}  // namespace emulator
