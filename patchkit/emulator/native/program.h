// A kernel, as the translator wrote it.
#pragma once

#include <istream>
#include <string>
#include <vector>

#include "warp.h"

namespace emulator {

struct Span {
    size_t start, size;
};

struct Variable {
    std::string name, initial;  // what `initial` leaves out is zero
    size_t size;
    bool is_constant;
};

struct Constant {
    size_t at, size;
    u64 value;
    int variable;  // whose address is added to the value, or -1
};

struct Program {
    explicit Program(std::istream &);

    std::string name;
    size_t register_bytes, unwritten_bytes;  // the file starts with the registers that may be read unwritten
    size_t constant_bytes, parameter_bytes, local_bytes, static_shared;
    std::string refusal;                                       // what ptxas said, if it failed
    u32 hardware_registers, max_threads, required_threads[3];  // 0 where unknown or free
    std::vector<Span> parameters;
    std::vector<Span> shared_variables;  // the static ones. Each start counts from a 128-byte boundary
    size_t dynamic_start;                // likewise
    bool has_bulk_copies;
    bool has_fences;
    bool can_order;  // its threads, by a fence or by the value of an atomic
    std::vector<Span> local_arrays;
    std::vector<Variable> variables;
    std::vector<Constant> constants;
    std::vector<std::string> texts;  // locations and outcomes in JSON, and the names of what is lacking
    std::vector<Operand> operands;
    std::vector<Instruction> code;
};

}  // namespace emulator
