// Preloaded into a case's process: after each compile, it asks the compiled model for its execution mode and
// prints the answer. The real OpenVINO does all the work.

#include <dlfcn.h>

#include <iostream>
#include <map>
#include <memory>
#include <string>

namespace ov {
class Model;

// OpenVINO's headers are not on this file's include path. Like the real classes, these are returned through a
// pointer, which is all that the calls below depend on.
struct Any {
    void * room[16];
    ~Any() {}
};

struct CompiledModel {
    void * room[4];
    ~CompiledModel() {}
};

using ModelPointer = std::shared_ptr<const Model>;
using AnyMap       = std::map<std::string, Any>;

struct Core {
    CompiledModel compile_model(const ModelPointer & model, const std::string & device, const AnyMap & config);
};

// Through the backend's handle, since OpenVINO is not in the global scope.
template <typename Function> static Function * real(const char * symbol) {
    return reinterpret_cast<Function *>(dlsym(dlopen("libggml-openvino.so", RTLD_LAZY | RTLD_NOLOAD), symbol));
}

CompiledModel Core::compile_model(const ModelPointer & model, const std::string & device, const AnyMap & config) {
    Dl_info self;
    dladdr(&&here, &self);  // for this function's mangled name
here:
    auto compile = real<CompiledModel(Core *, const ModelPointer &, const std::string &, const AnyMap &)>(self.dli_sname);
    auto get     = real<Any(const CompiledModel *, const std::string &)>(
        "_ZNK2ov13CompiledModel12get_propertyERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
    auto print = real<void(const Any *, std::ostream &)>("_ZNK2ov3Any5printERSo");

    CompiledModel compiled = compile(this, model, device, config);
    const Any     mode     = get(&compiled, "EXECUTION_MODE_HINT");
    std::cout << "execution mode: ";
    print(&mode, std::cout);
    std::cout << std::endl;
    return compiled;
}
}  // namespace ov
