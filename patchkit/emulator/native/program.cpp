// Reads what program.py writes.
#include "program.h"

#include <dlfcn.h>

#include "report.h"
#include "settings.h"

namespace emulator {
namespace {

template <class T, class Read> void read_list(std::istream & from, std::vector<T> & list, Read read) {
    size_t size = 0;
    from >> size;
    list.resize(size);
    for (T & item : list) read(item);
}

std::string from_hex(const std::string & digits) {
    std::string bytes;
    for (size_t i = 1; i + 1 < digits.size(); i += 2)
        bytes += char(std::stoi(digits.substr(i, 2), nullptr, 16));
    return bytes;
}

Execute find_function(const std::string & library, const std::string & name) {
    void * handle = dlopen((settings().cache + "/" + library).c_str(), RTLD_NOW);
    void * function = handle ? dlsym(handle, name.c_str()) : nullptr;
    if (!function) report::defect(dlerror());
    return (Execute) function;
}

}  // namespace

Program::Program(std::istream & from) {
    std::string word, other;
    std::vector<Execute> functions;
    from >> name >> register_bytes >> unwritten_bytes >> constant_bytes >> parameter_bytes >> local_bytes >>
        static_shared;
    from >> dynamic_start >> has_bulk_copies >> has_fences >> can_order;
    from >> word >> hardware_registers >> max_threads;
    refusal = from_hex(word);
    for (u32 & threads : required_threads) from >> threads;
    for (auto * spans : {&parameters, &shared_variables, &local_arrays})
        read_list(from, *spans, [&](Span & span) { from >> span.start >> span.size; });
    read_list(from, variables, [&](Variable & variable) {
        from >> variable.name >> variable.size >> variable.is_constant >> word;
        variable.initial = from_hex(word);
    });
    read_list(from, constants, [&](Constant & it) { from >> it.at >> it.size >> it.value >> it.variable; });
    read_list(from, texts, [&](std::string & text) { std::getline(from >> std::ws, text); });
    read_list(from, functions, [&](Execute & function) {
        from >> word >> other;
        function = find_function(word, other);
    });
    read_list(from, operands, [&](Operand & it) { from >> it.is_constant >> it.at >> it.offset; });
    read_list(from, code, [&](Instruction & in) {
        size_t function = 0, operand = 0;
        from >> function >> operand >> in.guard >> in.inverted >> in.target >> in.dropped >> in.is_tested >>
            in.is_awaited >> in.location >> in.outcomes >> in.is_counted >> in.is_merged;
        in.execute = functions.at(function);
        in.operands = operands.data() + operand;
    });
    if (!from)
        report::defect("a translated kernel in " + settings().cache + " is damaged; delete that folder");
}

}  // namespace emulator
