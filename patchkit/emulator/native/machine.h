// The state of a launch: its blocks, their warps, and where each lane is.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "counts.h"
#include "program.h"
#include "races.h"

namespace emulator {

struct Launch {
    const Program & program;
    const char * constants;
    std::string parameters;
    u32 grid[3], block[3];
    size_t dynamic_shared;
    u32 resident_blocks;  // as many as the device would hold at once
    u64 grid_workspace;   // for the barrier of a cooperative launch
};

int run(const Launch &);  // a cudaError_t

struct Block;
struct Transfers;

// What the blocks of a launch find. The lowest block's account is kept, so the host's threads do not matter.
class Findings {
  public:
    template <class Describe>
    void add(const char * kind, u32 location, u32 other, u64 block, Describe describe) {
        const std::lock_guard<std::mutex> hold(lock);
        Fault & fault = faults[{location, other, kind}];
        if (block < fault.block) fault = {block, describe()};
    }

    void fail(u64 block, int error);
    void add_up(const Block &);
    bool is_cancelled(u64 block) const { return block > failed_block; }
    int report(const Program &) const;  // gives the launch's error

  private:
    struct Fault {
        u64 block = ~u64(0);
        std::string message;
    };

    std::mutex lock;
    std::map<std::tuple<u32, u32, std::string>, Fault> faults;
    std::atomic<u64> failed_block{~u64(0)};
    int error = 0;
    Counts counts;
    std::vector<bool> executed;  // for each location
};

// Lanes of one warp that are at the same instruction.
struct Path {
    enum State { ready, polling, converging, meeting, at_barrier } state;
    u32 pc;  // of the next instruction
    Mask lanes;
    Arrival arrival;  // at a barrier; of a meeting, only `finish`
};

struct PendingCopy {
    u32 pc, size;
    Mask lanes;
    Access to;
    u32 groups[32];  // how many each lane had committed when it began
    char data[32 * 16];
};

struct WarpState : Warp {
    Block * block;
    Mask active;
    u32 pc, stop;  // the active lanes run until their pc reaches `stop`
    bool has_polled, has_run;
    u32 converged_at = 0;  // `pc` during the last instruction that all lanes ran as one
    std::vector<Path> paths;              // the lanes that are not active
    Mask members[32];                     // whom each lane waits for in a meeting
    u32 offered[32];                      // and what it brings
    u32 last_barrier, unmatched_barrier;  // pcs
    char * local;
    std::vector<PendingCopy> copies;
    u32 committed[32];

    void suspend(Path::State, u32 pc, Mask lanes, const Arrival & = {});
    bool end_meetings();
    void run();
    std::string describe(u32 lane) const;

    // In accesses.cpp. Where `reach` gives null, it has reported a fault and abandoned the block.
    char * reach(u32 lane, Space, u64 address, u32 size, u32 alignment, bool writes);
    void race(const RaceChecker::Event & earlier, const RaceChecker::Event & later);
};

INLINE WarpState & state(Warp & warp) { return static_cast<WarpState &>(warp); }

// Its memory serves one block of the grid after another.
struct Block {
    Block(const Launch &, Findings &);
    ~Block();

    void start(u64 index);
    bool run();  // until every thread has exited, waits or polls. False once it is done
    void abandon();
    u64 fingerprint();  // of the warps that have run since the last one

    bool release_barriers();
    void report_deadlock();

    template <class Describe> void fault(const char * kind, u32 pc, u32 other_pc, Describe describe) {
        const auto location = [&](u32 at) { return at == no_pc ? 0 : launch.program.code[at].location; };
        if (seen.emplace(std::tuple(kind, pc, other_pc), true).second)
            findings.add(kind, location(pc), location(other_pc), index, describe);
    }

    static constexpr u32 no_pc = ~0u;

    struct Barrier {
        u32 arrived = 0;  // warps that did not wait
        RaceChecker::Clock clock = {};
    };

    const Launch & launch;
    Findings & findings;
    u64 index = 0;
    std::vector<WarpState> warps;
    std::vector<Span> shared_spans;  // the dynamic part, then each static variable
    std::vector<char> registers, local, shared;
    RaceChecker races;
    std::array<Barrier, 16> barriers;
    std::shared_ptr<Transfers> transfers;                     // null until it uses an mbarrier or a bulk copy
    std::map<std::tuple<const char *, u32, u32>, bool> seen;  // faults
    Counts counts;                                            // this and `executed` go on from block to block
    std::vector<u8> executed;                                 // for each location
    const bool counts_accesses;
    u32 stray_accesses = 0;
    bool has_stored = false, has_unmatched_barrier = false, is_abandoned = false;

  private:
    void release(u32 barrier, Mask waiting, bool is_whole_block);
    void check_pairing(Mask waiting);
};

}  // namespace emulator
