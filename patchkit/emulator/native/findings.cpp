#include <set>

#include "machine.h"
#include "report.h"
#include "settings.h"

namespace emulator {

void Findings::fail(u64 block, int code) {
    const std::lock_guard<std::mutex> hold(lock);
    if (block < failed_block) failed_block = block, error = code;
}

void Findings::add_up(const Block & block) {
    const std::lock_guard<std::mutex> hold(lock);
    counts.add(block.counts);
    executed.resize(block.executed.size());
    for (size_t location = 0; location < executed.size(); ++location)
        if (block.executed[location]) executed[location] = true;
}

int Findings::report(const Program & program) const {
    static auto & reported = *new std::set<std::tuple<const Program *, u32, u32, std::string>>;
    for (const auto & [key, fault] : faults) {
        const auto & [location, other, kind] = key;
        if (!is_cancelled(fault.block) && reported.insert({&program, location, other, kind}).second)
            report::fault(kind, fault.message, program.texts[location], program.texts[other]);
    }
    if (settings().reports_counts) report::counts(counts);
    static auto & covered = *new std::set<std::pair<const Program *, size_t>>;
    std::string locations;
    for (size_t location = 0; settings().reports_coverage && location < executed.size(); ++location)
        if (executed[location] && covered.insert({&program, location}).second)
            locations += ", " + program.texts[location];
    if (!locations.empty()) report::executed("[" + locations.substr(2) + "]");
    return error;
}

std::string WarpState::describe(u32 lane) const {
    const auto triple = [](u32 x, u32 y, u32 z) {
        return "(" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + ")";
    };
    return "thread " + triple(tid[0][lane], tid[1][lane], tid[2][lane]) + " of block " +
           triple(ctaid[0], ctaid[1], ctaid[2]);
}

}  // namespace emulator
