// Decides which lanes run. Each warp runs as far ahead as it may, so a missing barrier shows in the values
// too.
#include <algorithm>
#include <cfenv>
#include <cstring>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>

#include "machine.h"
#include "report.h"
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
    live &= ~lanes, warp.active &= ~lanes;
    warp.stop = 0;
}

void Warp::poll() { state(*this).has_polled = true; }

void Warp::fail(int error) {
    Block & block = *state(*this).block;
    block.findings.fail(block.index, error);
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
    while (activate(*this) || (end_meetings() && activate(*this))) {
        has_run = true;
        while (pc < stop) {
            const Instruction & in = code[pc++];
            Mask lanes = active;
            if (in.guard >= 0) {
                const u32 * guard = (const u32 *) (files[0] + in.guard);
                lanes &= lanes_where([=](u32 lane) { return guard[lane] & 1; }) ^ in.inverted;
            }
            block->counts.instructions += in.is_counted;
            if (!lanes) continue;
            block->executed[in.location] = true;
            in.execute(*this, in, lanes);
        }
        if (active) suspend(Path::ready, pc, active);
    }
}

// Blocks

static u32 threads_of(const Launch & launch) { return launch.block[0] * launch.block[1] * launch.block[2]; }

static std::vector<Span> lay_out_shared(const Launch & launch) {
    std::vector<Span> spans = {{0, launch.dynamic_shared}};
    for (size_t size : launch.program.shared_sizes)
        spans.push_back({(spans.back().start + spans.back().size + 15) / 16 * 16, size});
    return spans;
}

Block::Block(const Launch & launch, Findings & findings)
    : launch(launch),
      findings(findings),
      warps((threads_of(launch) + 31) / 32),
      shared_spans(lay_out_shared(launch)),
      registers(warps.size() * launch.program.register_bytes + 64),
      local(warps.size() * 32 * launch.program.local_bytes + 1),
      shared(shared_spans.back().start + shared_spans.back().size + 1),
      races(shared.size(), launch.program.shared_grain, warps.size()),
      executed(launch.program.texts.size()),
      counts_accesses(settings().reports_counts) {
    char * aligned = registers.data() + -u64(registers.data()) % 64;
    for (u32 number = 0; number < warps.size(); ++number) {
        WarpState & warp = warps[number];
        warp.block = this, warp.index = number;
        warp.files[0] = aligned + number * launch.program.register_bytes;
        warp.files[1] = const_cast<char *>(launch.constants);
        warp.local = local.data() + number * 32 * launch.program.local_bytes;
        warp.dynamic_shared = launch.dynamic_shared, warp.grid_workspace = launch.grid_workspace;
        for (u32 axis = 0, below = 1; axis < 3; below *= launch.block[axis++]) {
            warp.ntid[axis] = launch.block[axis], warp.nctaid[axis] = launch.grid[axis];
            EACH_LANE(lane) warp.tid[axis][lane] = (32 * number + lane) / below % launch.block[axis];
        }
    }
}

Block::~Block() { findings.add_up(*this); }

void Block::start(u64 number) {
    index = number, stray_accesses = 0, has_unmatched_barrier = false, barriers = {};
    seen.clear();
    transfers.reset(), is_abandoned = false;
    races.start_block();
    memset(shared.data(), u8(poison), shared.size());
    memset(local.data(), u8(poison), local.size());
    const u32 * grid = launch.grid;
    const u32 place[] = {u32(index % grid[0]), u32(index / grid[0] % grid[1]),
                         u32(index / grid[0] / grid[1])};
    for (WarpState & warp : warps) {
        memcpy(warp.ctaid, place, sizeof place);
        memset(warp.files[0], u8(poison), launch.program.unwritten_bytes);
        warp.live = low_bits<Mask>(threads_of(launch) - 32 * warp.index);
        warp.has_polled = false, warp.last_barrier = no_pc;
        warp.copies.clear();
        warp.paths.assign(1, {Path::ready, 0, warp.live, {}});
    }
}

bool Block::run() {
    if (transfers) transfers->start_turn(*this);
    for (WarpState & warp : warps)
        for (Path & path : warp.paths)
            if (path.state == Path::polling) path.state = Path::ready;
    do {
        for (WarpState & warp : warps) warp.run();
    } while (release_barriers());
    const bool is_live =
        std::any_of(warps.begin(), warps.end(), [](const WarpState & it) { return it.live; });
    if (transfers && !is_live && !is_abandoned) transfers->finish(*this);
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

namespace {

// One thread of the host. It starts a further block only when those that it has can do no more without one.
class Worker {
  public:
    Worker(const Launch & launch, Findings & findings, std::atomic<u64> & next, size_t room)
        : launch(launch), findings(findings), next(next), room(room) {}

    void operator()() {
        fenv_t callers;
        fegetenv(&callers), fesetenv(FE_DFL_ENV);  // some libraries make the whole process flush to zero
        while (!running.empty() || admit()) {
            if (take_turns() || (running.size() < room && admit())) continue;
            for (auto & block : running) block->report_deadlock(), block->abandon();
        }
        fesetenv(&callers);
    }

  private:
    bool admit() {
        const u64 index = next++;
        if (index >= u64(launch.grid[0]) * launch.grid[1] * launch.grid[2] || findings.is_cancelled(index))
            return false;
        running.push_back(spare ? std::move(spare) : std::make_unique<Block>(launch, findings));
        running.back()->start(index);
        return true;
    }

    // False if the turn left memory and registers as the last one did, so that all later ones would too.
    bool take_turns() {
        bool has_changed = false;
        for (auto & block : running) {
            const bool is_done = !block->run();
            has_changed |= std::exchange(block->has_stored, false) || is_done;
            if (is_done) spare = std::move(block);
        }
        running.erase(std::remove(running.begin(), running.end(), nullptr), running.end());
        u64 fingerprint = 0;
        if (!has_changed)
            for (auto & block : running) fingerprint = 31 * fingerprint + block->fingerprint() + 1;
        return std::exchange(last_fingerprint, fingerprint) != fingerprint || has_changed;
    }

    const Launch & launch;
    Findings & findings;
    std::atomic<u64> & next;
    size_t room;
    std::vector<std::unique_ptr<Block>> running;
    std::unique_ptr<Block> spare;
    u64 last_fingerprint = 0;
};

}  // namespace

int run(const Launch & launch) {
    Findings findings;
    std::atomic<u64> next{0};
    // Blocks that talk to each other share one thread, which makes their order the same in every run.
    const bool takes_turns = launch.program.takes_turns;
    const u64 blocks = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2];
    const auto work = [&] { Worker(launch, findings, next, takes_turns ? launch.resident_blocks : 1)(); };
    std::vector<std::thread> others;
    for (u64 i = 1; !takes_turns && i < min<u64>(settings().threads, blocks); ++i) others.emplace_back(work);
    work();
    for (std::thread & thread : others) thread.join();
    return findings.report(launch.program);
}

}  // namespace emulator
