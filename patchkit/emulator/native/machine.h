// The state of a launch: its blocks, their warps, and where each lane is.
#pragma once

#include <map>
#include <memory>

#include "counts.h"
#include "locks.h"
#include "program.h"
#include "races.h"
#include "report.h"

namespace emulator {

struct Launch {
    const Program & program;
    const char * constants;
    std::string parameters;
    u32 grid[3], block[3];
    size_t dynamic_shared;
    u32 resident_blocks;  // as many as the device would hold at once
    bool is_cooperative;
};

enum class Progress {
    done,
    spinning,      // it may yet get further by itself
    polling_host,  // it waits for a store to pinned memory
    stalled,       // only another stream could release it
};

inline u64 changes = 0;  // the turns of any launch that changed memory

struct Block;
struct Transfers;

// A launch that has started. Its blocks take turns on one thread of the host, so each run is like the last.
struct Grid {
    Grid(const Launch &, Task &);
    ~Grid();

    Progress run(bool can_wait);  // unless it can wait, a stall is a deadlock
    void try_other_order();       // before it runs
    void report() const;

    const Launch launch;
    Task & task;
    const u64 workspace;  // for the barrier of a cooperative launch
    Counts counts;
    std::vector<u8> executed;  // for each of the program's texts
    bool polls_host = false;
    bool has_run_in_reverse = false;
    int error = 0;  // a cudaError_t

  private:
    bool admit();
    bool take_turns(size_t from);

    u64 next = 0, last_fingerprint = 0, idle_turns = 0;
    std::vector<std::unique_ptr<Block>> running;
    std::unique_ptr<Block> spare;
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
    Access to, from;
    Mask whole;      // the lanes that read all of their source
    u32 groups[32];  // how many each lane had committed when it began
    char data[32 * 16];
};

struct WarpState : Warp {
    Block * block;
    Mask active;
    u32 pc, stop;  // the active lanes run until their pc reaches `stop`
    bool has_polled, has_run;
    std::vector<Path> paths;                   // the lanes that are not active
    Mask members[32];                          // whom each lane waits for in a meeting
    u32 offered[32];                           // and what it brings
    u32 last_barrier, unmatched_barrier;       // pcs
    std::vector<std::pair<u32, Mask>> stores;  // since the last barrier: each pc, and its lanes
    Locks locks;
    char * local;
    std::vector<PendingCopy> copies;
    u32 committed[32];

    void suspend(Path::State, u32 pc, Mask lanes, const Arrival & = {});
    bool end_meetings();
    void run();
    std::string describe(u32 lane) const;

    // In accesses.cpp. Where it gives null, it has reported a fault and abandoned the block.
    char * reach(u32 lane, Space, u64 address, u32 size, u32 alignment, bool writes);
    size_t shared_offset(u64 address);  // past the end if it has none

    // In copies.cpp
    void check_destinations(Mask, const u64 * addresses, u64 base, u32 size);
};

// In findings.cpp. A place is a location in JSON.
const std::string & place_of(const Program *, u32 pc);
bool is_new_fault(const char * kind, const std::string & place, const std::string & other);

INLINE WarpState & state(Warp & warp) { return static_cast<WarpState &>(warp); }

// Its memory serves one block of the grid after another.
struct Block {
    explicit Block(Grid &);

    void start(u64 index);
    bool run();  // until every thread has exited, waits or polls. False once it is done
    void abandon();
    u64 fingerprint();  // of the warps that have run since the last one

    bool release_barriers();
    void check_turns(WarpState &, u32 threads);
    void check_store(WarpState &, Mask lanes);
    void check_exit(WarpState &, Mask lanes);
    void report_deadlock();

    template <class Describe> void fault(const char * kind, u32 pc, u32 other_pc, Describe describe) {
        const std::string &place = place_of(&launch.program, pc),
                          &other = place_of(&launch.program, other_pc);
        if (is_new_fault(kind, place, other)) report::fault(kind, describe(), place, other);
    }

    static constexpr u32 no_pc = ~0u;

    struct Barrier {
        u32 arrived = 0;  // warps that did not wait
        Mask users = 0;   // since the whole block last met
        Knowledge released;
    };

    Grid & grid;
    const Launch & launch;
    std::vector<WarpState> warps;
    std::vector<Span> shared_spans;  // the dynamic part, then each static variable
    std::vector<char> registers, local, shared;
    Ordering ordering;
    Shadow shadow;  // of its shared memory
    std::array<Barrier, 16> barriers;
    std::shared_ptr<Transfers> transfers;  // null until it uses an mbarrier or a bulk copy
    // The stores of exited threads since their last barrier, each with the barrier that others have since
    // waited at.
    struct FinalStore {
        u32 barrier = no_pc;
        bool is_last = false;
    };
    std::map<u32, FinalStore> final_stores;
    std::map<u32, u32> threads_at_barriers;  // by location, when each was last passed
    std::vector<u32>
        copy_of_word;          // of shared memory: one past the pc of a cp.async that is on its way there
    u32 copies_in_flight = 0;  // one for each lane
    const bool counts_accesses;
    u32 stray_accesses = 0;
    bool has_stored = false, has_unmatched_barrier = false, has_launched_dependents = false,
         is_abandoned = false;

  private:
    void release(u32 barrier, Mask waiting, bool is_whole_block);
    void check_pairing(Mask waiting);
};

}  // namespace emulator
