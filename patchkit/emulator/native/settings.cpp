#include "settings.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace emulator {
namespace {

const char * variable(const std::string & name, const char * otherwise = nullptr) {
    const char * value = getenv(("PATCHKIT_EMULATOR_" + name).c_str());
    if (value || otherwise) return value ? value : otherwise;
    fprintf(stderr, "this program was built for an emulated GPU, and $PATCHKIT_EMULATOR_%s is not set\n",
            name.c_str());
    _Exit(EXIT_FAILURE);
}

Settings read_settings() {
    Settings it;
    it.cache = variable("CACHE"), it.translator = variable("TRANSLATOR"),
    it.report = variable("REPORT", "/dev/null");
    it.blas = variable("BLAS", "");
    it.reports_coverage = *variable("COVERAGE", ""), it.reports_counts = *variable("COUNTS", "");
    it.allows_unchecked = variable("ALLOW_UNCHECKED", "") == std::string("1");
    it.reuses_addresses = *variable("REUSE", "");
    std::istringstream device(variable("DEVICE"));
    device >> it.architecture >> it.multiprocessors >> it.resident_threads >> it.resident_blocks;
    device >> it.shared_bytes >> it.reserved_shared;
    device >> it.l2_bytes >> it.bus_bits >> it.megahertz >> it.memory_megahertz;
    std::getline(device >> std::ws, it.device_name);
    return it;
}

}  // namespace

const Settings & settings() {
    static const Settings & kept =
        *new Settings(read_settings());  // destructors of the program's may call in
    return kept;
}

}  // namespace emulator
