#include <set>

#include "machine.h"
#include "report.h"

namespace emulator {

void Findings::fail(u64 block, int code) {
    const std::lock_guard<std::mutex> hold(lock);
    if (block < failed_block) failed_block = block, error = code;
}

int Findings::report(const Program & program) const {
    static auto & reported = *new std::set<std::tuple<const Program *, u32, u32, std::string>>;
    for (const auto & [key, fault] : faults) {
        const auto & [location, other, kind] = key;
        if (!is_cancelled(fault.block) && reported.insert({&program, location, other, kind}).second)
            report::fault(kind, fault.message, program.texts[location], program.texts[other]);
    }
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
