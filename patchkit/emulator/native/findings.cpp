// What a launch found, in words.
#include <set>
#include <tuple>

#include "machine.h"
#include "settings.h"

namespace emulator {
namespace {

std::set<u64> &doubted = *new std::set<u64>, &polled = *new std::set<u64>;

std::string triple(u32 x, u32 y, u32 z) {
    return "(" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + ")";
}

std::string describe(const Agent & agent, u32 warp, u32 lane, bool with_block = true) {
    if (agent.name) return agent.name;
    const u32 thread = 32 * warp + lane, width = agent.ntid[0], height = agent.ntid[1];
    return "thread " + triple(thread % width, thread / width % height, thread / width / height) +
           (with_block ? " of block " + triple(agent.ctaid[0], agent.ctaid[1], agent.ctaid[2]) : "");
}

const char * missing_between(const Agent & a, const Agent & b) {
    if (a.stream != b.stream) return ", and neither's stream waits for the other";
    if (a.task != b.task) return ", and the later kernel starts early and has not waited for the earlier";
    if (!a.program) return ", in one call whose arguments overlap";
    if (a.name || b.name) return ", with no barrier or wait for the copy between";
    return &a == &b ? ", with no barrier between" : ", and nothing orders the two blocks";
}

void report_unchecked_at(const std::string & place, const char * lacking) {
    if (is_new_fault(lacking, place, place)) report::unchecked(lacking, place);
}

}  // namespace

std::string WarpState::describe(u32 lane) const {
    return emulator::describe(*block->ordering.agent, index, lane);
}

void Warp::unchecked(const Instruction & in, const char * lacking) {
    report_unchecked_at(state(*this).block->launch.program.texts[in.location], lacking);
}

const std::string & place_of(const Program * program, u32 pc) {
    static const std::string & nowhere = *new std::string("[]");
    return program && pc != Block::no_pc ? program->texts[program->code[pc].location] : nowhere;
}

bool is_new_fault(const char * kind, const std::string & place, const std::string & other) {
    static auto & reported = *new std::set<std::tuple<const void *, const void *, std::string_view>>;
    return reported.insert({&place, &other, kind}).second;
}

void report_race(bool is_shared, const Event & earlier, Mask its_lanes, const Event & later, Mask lanes) {
    const Manner either = earlier.manner | later.manner;
    if (known_lanes(later.agent->rumoured, earlier, its_lanes) == its_lanes)
        return report::cannot_tell(
            "a way to tell whether a thread of the host has waited for another, or for a host function");
    const bool is_write_first =
        earlier.manner & writing && (!(later.manner & writing) || earlier.pc <= later.pc);
    const Event &write = is_write_first ? earlier : later, &other = is_write_first ? later : earlier;
    const std::string *place = &place_of(write.agent->program, write.pc),
                      *second = &place_of(other.agent->program, other.pc);
    if (!write.agent->program) std::swap(place, second);  // a call of the host's has no line
    if (!is_new_fault("race", *place, *second)) return;
    if (either & uncertain)
        return report::cannot_tell(
            "a way to tell whether an access of the host's reaches bytes that the device is using");
    u32 writer = first(lanes), lane = first(its_lanes & ~bit.of[writer] ?: its_lanes);
    if (is_write_first) std::swap(writer, lane);
    const std::string message = describe(*write.agent, write.warp, writer) + " writes " +
                                (is_shared ? "shared" : "global") + " memory that " +
                                describe(*other.agent, other.warp, lane, write.agent != other.agent) +
                                (other.manner & writing ? " writes" : " reads") +
                                (either & by_host ? ", and the host has not waited for that"
                                                  : missing_between(*write.agent, *other.agent));
    report::fault("race", message, *place, *second);
}

void report_stale_read(const Event & store, const Event & read, const char * message) {
    const std::string &place = place_of(store.agent->program, store.pc),
                      &other = place_of(read.agent->program, read.pc);
    if (is_new_fault("race", place, other)) report::fault("race", message, place, other);
}

void report_unchecked(const Event & event, const char * lacking) {
    report_unchecked_at(place_of(event.agent->program, event.pc), lacking);
}

void doubt(u64 key) {
    if (!polled.count(key) && doubted.insert(key).second && doubted.size() == 1) report::in_doubt(true);
}

void mark_polled(u64 key) {
    if (polled.insert(key), doubted.erase(key) && doubted.empty()) report::in_doubt(false);
}

bool is_polled(u64 key) { return polled.count(key); }

void Grid::report() const {
    Handovers::check(task.started, has_run_in_reverse ? Handovers::Run::second : Handovers::Run::only);
    if (settings().reports_counts) report::counts(counts);
    static auto & covered = *new std::set<const std::string *>;
    std::string locations;
    for (size_t location = 0; settings().reports_coverage && location < executed.size(); ++location)
        if (executed[location] && covered.insert(&launch.program.texts[location]).second)
            locations += ", " + launch.program.texts[location];
    if (!locations.empty()) report::executed(launch.program.name, "[" + locations.substr(2) + "]");
}

}  // namespace emulator
