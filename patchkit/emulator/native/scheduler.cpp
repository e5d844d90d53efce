// Decides which lanes run. Each warp runs as far ahead as it may, so a missing barrier shows in the values
// too.
#include <driver_types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "host_threads.h"
#include "machine.h"
#include "memory.h"
#include "settings.h"
#include "transfers.h"

namespace emulator {

void run_rounding(Rounding mode, void (*work)(void *), void * argument) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(modes[int(mode)]);
    work(argument);
    fesetround(FE_TONEAREST);
}

// Lanes

void WarpState::suspend(Path::State why, u32 next, Mask lanes, const Arrival & arrival) {
    paths.push_back({why, next, lanes, arrival});
    active &= ~lanes;
    stop = 0;
}

void Warp::branch(const Instruction & in, Mask lanes) {
    WarpState & warp = state(*this);
    if (warp.has_polled && in.target < warp.pc) {
        warp.has_polled = false;
        warp.suspend(Path::polling, in.target, lanes);
    } else if (lanes == warp.active) {
        warp.pc = in.target;
    } else {
        warp.suspend(Path::ready, in.target, lanes);
    }
}

void Warp::exit(Mask lanes) {
    WarpState & warp = state(*this);
    if (!warp.block->is_abandoned) warp.block->check_exit(warp, lanes);
    live &= ~lanes, warp.active &= ~lanes;
    warp.stop = 0;
}

void Warp::poll() { state(*this).has_polled = true; }

// Each reading is far ahead of the last, so that a delay is soon over. To the search for deadlocks, a loop
// that reads the time always seems to get further.
u64 Warp::time() {
    static u64 ticks = 0, idle_readings = 0, last_changes = 0;
    if (std::exchange(last_changes, changes) != changes) idle_readings = 0;
    if (++idle_readings > 1 << 22)
        report::lacks("a way to tell whether a loop that reads the clock will end");
    return report::invented_time(), ticks += 1 << 12;
}

void Warp::fail(int error) {
    Block & block = *state(*this).block;
    if (error != cudaErrorIllegalAddress)  // which has its own fault
        report::failed("trap",
                       state(*this).describe(first(state(*this).active)) +
                           (error == cudaErrorAssert ? " fails an assertion" : " traps"),
                       place_of(&block.launch.program, state(*this).pc - 1));
    block.grid.error = error;
    block.abandon();
}

void Warp::lack(const Instruction & in) {
    const auto & texts = state(*this).block->launch.program.texts;
    report::lacks(texts[in.target], texts[in.location]);
}

// The lanes that are furthest behind go first. So those that parted at a branch meet again after it.
static bool activate(WarpState & warp) {
    warp.pc = warp.stop = Block::no_pc, warp.active = 0;
    for (const Path & path : warp.paths)
        if (path.state == Path::ready) warp.pc = min(warp.pc, path.pc);
    size_t kept = 0;
    for (const Path & path : warp.paths) {
        if (path.state == Path::ready && path.pc == warp.pc) {
            warp.active |= path.lanes;
            continue;
        }
        if (path.state == Path::ready) warp.stop = min(warp.stop, path.pc);
        warp.paths[kept++] = path;
    }
    warp.paths.resize(kept);
    return warp.active;
}

void WarpState::run() {
    const Instruction * code = block->launch.program.code.data();
    Grid & grid = block->grid;
    while (activate(*this) || (end_meetings() && activate(*this))) {
        has_run = true;
        while (pc < stop) {
            const Instruction & in = code[pc++];
            Mask lanes = active;
            if (in.guard >= 0) {
                const u32 * guard = (const u32 *) (files[0] + in.guard);
                lanes &= lanes_where([=](u32 lane) { return guard[lane] & 1; }) ^ in.inverted;
            }
            grid.counts.instructions += in.is_counted;
            if (!lanes) continue;
            grid.executed[in.location] = true;
            in.execute(*this, in, lanes);
            if (in.outcomes) {
                const u32 * result = (const u32 *) (files[0] + in.operands[0].at);
                const Mask held = lanes & lanes_where([=](u32 lane) { return result[lane] & 1; });
                grid.executed[in.outcomes] |= held != lanes;
                grid.executed[in.outcomes + 1] |= held != 0;
            }
        }
        if (active) suspend(Path::ready, pc, active);
    }
}

// Blocks

static u32 threads_of(const Launch & launch) { return launch.block[0] * launch.block[1] * launch.block[2]; }

static std::vector<Span> lay_out_shared(const Launch & launch) {
    std::vector<Span> spans = {{launch.program.dynamic_start, launch.dynamic_shared}};
    for (const Span & it : launch.program.shared_variables)
        spans.push_back({(spans.back().start + spans.back().size + 127) / 128 * 128 + it.start, it.size});
    return spans;
}

Block::Block(Grid & grid)
    : grid(grid),
      launch(grid.launch),
      warps((threads_of(launch) + 31) / 32),
      shared_spans(lay_out_shared(launch)),
      registers(warps.size() * launch.program.register_bytes + 64),
      local(warps.size() * 32 * launch.program.local_bytes + widest_access),
      shared(shared_spans.back().start + shared_spans.back().size + widest_access),
      ordering(warps.size()),
      shadow(shared.size(), true),
      counts_accesses(settings().reports_counts) {
    char * aligned = registers.data() + -u64(registers.data()) % 64;
    for (u32 number = 0; number < warps.size(); ++number) {
        WarpState & warp = warps[number];
        warp.block = this, warp.index = number;
        warp.files[0] = aligned + number * launch.program.register_bytes;
        warp.files[1] = const_cast<char *>(launch.constants);
        warp.local = local.data() + number * 32 * launch.program.local_bytes;
        warp.dynamic_shared = launch.dynamic_shared, warp.grid_workspace = grid.workspace;
        for (u32 axis = 0, below = 1; axis < 3; below *= launch.block[axis++]) {
            warp.ntid[axis] = launch.block[axis], warp.nctaid[axis] = launch.grid[axis];
            EACH_LANE(lane) warp.tid[axis][lane] = (32 * number + lane) / below % launch.block[axis];
        }
    }
}

void Block::start(u64 index) {
    stray_accesses = 0, barriers = {}, final_stores.clear(), threads_at_barriers.clear(), transfers.reset();
    if (std::exchange(copies_in_flight, 0)) copy_of_word.clear();
    has_unmatched_barrier = has_launched_dependents = is_abandoned = false;
    const auto agent = std::make_shared<Agent>(grid.task, nullptr);
    const u32 width = launch.grid[0], height = launch.grid[1];
    agent->program = &launch.program, agent->ntid = {launch.block[0], launch.block[1], launch.block[2]};
    agent->ctaid = {u32(index % width), u32(index / width % height), u32(index / width / height)};
    ordering.start(grid.task, agent), shadow.forget();
    memset(shared.data(), u8(poison), shared.size());
    memset(local.data(), u8(poison), local.size());
    for (WarpState & warp : warps) {
        memcpy(warp.ctaid, agent->ctaid.data(), sizeof warp.ctaid);
        memset(warp.files[0], u8(poison), launch.program.unwritten_bytes);
        warp.live = low_bits<Mask>(threads_of(launch) - 32 * warp.index);
        warp.has_polled = false, warp.last_barrier = no_pc;
        warp.copies.clear(), warp.stores.clear(), warp.locks = {};
        warp.paths.assign(1, {Path::ready, 0, warp.live, {}});
    }
}

bool Block::run() {
    if (transfers) transfers->start_turn(*this);
    for (WarpState & warp : warps)
        for (Path & path : warp.paths)
            if (path.state == Path::polling) path.state = Path::ready;
    do {
        for (size_t i = 0; i < warps.size(); ++i) warps[is_reversed ? warps.size() - 1 - i : i].run();
    } while (release_barriers());
    const bool is_live =
        std::any_of(warps.begin(), warps.end(), [](const WarpState & it) { return it.live; });
    if (transfers && !is_live && !is_abandoned) transfers->finish(*this);
    ordering.agent->has_ended = !is_live;
    return is_live;
}

void Block::abandon() {
    is_abandoned = true;
    for (WarpState & warp : warps) warp.exit(all_lanes), warp.paths.clear();
}

u64 Block::fingerprint() {
    u64 hash = 0;
    for (WarpState & warp : warps) {
        if (!std::exchange(warp.has_run, false)) continue;
        hash = 31 * hash + std::hash<std::string_view>()({warp.files[0], launch.program.register_bytes});
        for (const Path & path : warp.paths) hash = 31 * hash + (u64(path.pc) << 32 | path.lanes);
    }
    return hash;
}

// The grid

// Some libraries make the whole process flush to zero.
struct DefaultRounding {
    fenv_t callers;
    DefaultRounding() { fegetenv(&callers), fesetenv(FE_DFL_ENV); }
    ~DefaultRounding() { fesetenv(&callers); }
};

Grid::Grid(const Launch & launch, Task & task)
    : launch(launch),
      task(task),
      workspace(launch.is_cooperative ? memory::allocate_variable(8) : 0),
      executed(launch.program.texts.size()) {
    if (workspace) memory::find(workspace).shadow->is_grid_barrier = true;
}

Grid::~Grid() { memory::release(workspace); }

// A further block starts only when the newest can do no more without one. The others wait until none can
// start.
Progress Grid::run(bool can_wait) {
    constexpr u64 patience = 1 << 10;  // a loop that counts its tries changes something in each
    const DefaultRounding rounding;
    while (!error && (!running.empty() || admit())) {
        const size_t newest = running.size() - 1;
        for (u64 turn = 0; turn < patience && take_turns(newest) && running.size() > newest;) ++turn;
        if (error || running.empty() || admit()) continue;
        for (u64 before = running.size(), turn = 0; running.size() == before && !error;) {
            if (take_turns(0)) {
                if (++turn > patience && (idle_turns > patience || is_reversed)) return Progress::spinning;
            } else if (can_wait) {
                return polls_host ? Progress::polling_host : Progress::stalled;
            } else {
                for (auto & block : running) block->report_deadlock(), block->abandon();
            }
        }
    }
    return Progress::done;
}

// A lock orders its owners as they happen to come, and so can hide a race. In a fork, which has a copy of all
// memory and clocks, they come the other way round. It reports its faults, and gives up if it has to wait.
void Grid::try_other_order() {
    constexpr int again = 75;     // another thread was in the checker, so the copy is of no use
    checker_lock.mutex.unlock();  // a library's handler of forks may wait for its threads
    const pid_t child = fork();
    if (!child) {
        if (!checker_lock.mutex.try_lock()) _exit(again);
        close(STDOUT_FILENO), close(STDERR_FILENO), memory::copy_pinned();
        is_reversed = true;
        if (run(true) != Progress::done) _exit(1);
        Handovers::check(task.started, Handovers::Run::reversed), _exit(0);
    }
    checker_lock.mutex.lock();
    if (child < 0) return report::cannot_tell("room to run a kernel's threads in a second order");
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    if (WIFSIGNALED(status)) report::defect("the run of a kernel's threads in a second order was killed");
    has_run_in_reverse = !status;
    if (WEXITSTATUS(status) == again) try_other_order();
}

bool Grid::admit() {
    const u64 blocks = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2];
    if (next == blocks || running.size() >= max(launch.resident_blocks, 1u)) return false;
    running.push_back(spare ? std::move(spare) : std::make_unique<Block>(*this));
    running.back()->start(is_reversed ? blocks - ++next : next++);
    return true;
}

// False if the turn left memory and registers as the last one did, so that all later ones would too.
bool Grid::take_turns(size_t from) {
    bool has_changed = false;
    for (size_t index = from; index < running.size() && !error; ++index) {
        const bool is_done = !running[index]->run();
        has_changed |= std::exchange(running[index]->has_stored, false) || is_done;
        if (is_done) spare = std::move(running[index]);
    }
    running.erase(std::remove(running.begin() + from, running.end(), nullptr), running.end());
    u64 fingerprint = 0;
    for (size_t index = from; index < running.size() && !has_changed; ++index)
        fingerprint = 31 * fingerprint + running[index]->fingerprint() + 1;
    changes += has_changed, idle_turns = has_changed ? 0 : idle_turns + 1;
    return std::exchange(last_fingerprint, fingerprint) != fingerprint || has_changed;
}

}  // namespace emulator
