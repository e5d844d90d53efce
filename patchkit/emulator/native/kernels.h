// The kernels that a program has registered. Each is translated when it is first needed.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <string_view>

#include "program.h"

namespace emulator {

struct Module {
    std::string_view image;  // a fat binary, or PTX
    size_t digest = 0;
    std::map<std::string, u64> variables;

    Program translate(const std::string & name);  // a kernel, or a variable alone
    u64 address_of(const Variable &);
};

class Kernel {
  public:
    Kernel(Module & module, std::string name) : module(module), name(std::move(name)) {}

    void reset() { constants.clear(), module.variables.clear(), dynamic_limit = -1; }
    cudaFuncAttributes attributes();
    cudaError_t allow_dynamic_shared(int bytes);
    int resident_blocks(int threads, size_t dynamic_shared);  // on one multiprocessor

    cudaError_t launch(const cudaLaunchConfig_t &, bool is_cooperative, bool starts_early, void ** arguments);
    std::vector<void *> arguments_in(char * buffer);
    void report_refusal(cudaError_t);

  private:
    const Program & program();
    void fill_constants();

    Module & module;
    std::string name;
    std::unique_ptr<Program> translated;
    std::vector<char> constants;
    int dynamic_limit = -1;
    bool was_launched = false;
};

cudaDeviceProp device_properties();
void reset_variables();  // in api_kernels.cpp

}  // namespace emulator
