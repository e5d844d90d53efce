// Linked into ggml-vulkan. It turns a shader variant's name into its SPIR-V, and runs glslc if the cache
// lacks that. lazy.py writes the index that it reads, and reads the lines that it prints.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

extern char ** environ;

namespace {

struct Shader {
    std::string path;                  // in the cache
    std::vector<std::string> command;  // with no output
    std::string code;
};

// SPIR-V for: layout(local_size_x = 128) in; void main() {}
const uint32_t empty_shader[] = {
    0x07230203, 0x00010000, 0, 5, 0,              // the header
    0x00020011, 1, 0x0003000e, 0, 1,              // OpCapability, OpMemoryModel
    0x0005000f, 5, 1, 0x6e69616d, 0,              // OpEntryPoint
    0x00060010, 1, 17, 128, 1, 1,                 // OpExecutionMode
    0x00020013, 2, 0x00030021, 3, 2,              // OpTypeVoid, OpTypeFunction
    0x00050036, 2, 1, 0, 3, 0x000200f8, 4,        // OpFunction, OpLabel
    0x000100fd, 0x00010038,                       // OpReturn, OpFunctionEnd
};

[[noreturn]] void fail(const std::string & name) {
    fprintf(stderr, "\npatchkit: could not load the shader %s\n", name.c_str());
    _exit(3);
}

// For each variant: its name, its path, the words of its command and an empty word, each ended by a NUL.
std::map<std::string, Shader> * read_index() {
    Dl_info library;
    dladdr(reinterpret_cast<void *>(read_index), &library);
    const std::string path = library.dli_fname;
    std::ifstream file(path.substr(0, path.rfind('/') + 1) + "shaders.index");
    auto * shaders = new std::map<std::string, Shader>;
    for (std::string name, word; std::getline(file, name, '\0');) {
        Shader & shader = (*shaders)[name];
        std::getline(file, shader.path, '\0');
        while (std::getline(file, word, '\0') && !word.empty()) {
            shader.command.push_back(word);
        }
    }
    return shaders;
}

std::string read_file(const std::string & path) {
    std::ostringstream data;
    data << std::ifstream(path, std::ios::binary).rdbuf();
    return data.str();
}

// In the cache, this CRC-32 follows a shader's code.
std::string checksum(const std::string & code) {
    unsigned sum = ~0u;
    for (const unsigned char byte : code) {
        sum ^= byte;
        for (int bit = 0; bit < 8; ++bit) {
            sum = (sum >> 1) ^ (sum & 1 ? 0xedb88320 : 0);
        }
    }
    char text[9];
    snprintf(text, sizeof text, "%08x", ~sum);
    return text;
}

bool compile(const Shader & shader) {
    const std::string output = shader.path + "." + std::to_string(getpid());
    std::vector<const char *> words, variables;
    for (const std::string & word : shader.command) {
        words.push_back(word.c_str());
    }
    words.insert(words.end(), {"-o", output.c_str(), nullptr});
    for (char ** variable = environ; *variable; ++variable) {
        if (strncmp(*variable, "LD_PRELOAD=", strlen("LD_PRELOAD="))) {  // that is meant for the case
            variables.push_back(*variable);
        }
    }
    variables.push_back(nullptr);
    pid_t process;
    if (posix_spawn(&process, words[0], nullptr, nullptr, const_cast<char **>(words.data()),
                    const_cast<char **>(variables.data()))) {
        return false;
    }
    int status = -1;
    while (waitpid(process, &status, 0) < 0 && errno == EINTR) {}
    if (status != 0) {
        return false;
    }
    const std::string sum = checksum(read_file(output));
    std::ofstream(output, std::ios::app) << sum;
    return rename(output.c_str(), shader.path.c_str()) == 0;
}

bool load(Shader & shader) {
    const std::string data = read_file(shader.path);
    const std::string code = data.substr(0, data.size() < 8 ? 0 : data.size() - 8);
    shader.code = code + checksum(code) == data ? code : "";
    return !shader.code.empty();
}

// A marked shader writes to this address, which shader_marks.py names too.
bool map_marks() {
    const int file = open((std::string(getenv("GCOV_PREFIX")) + "/shaders.marks").c_str(), O_RDWR);
    void * const address = reinterpret_cast<void *>(uintptr_t(0x10) << 32);
    return mmap(address, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) == address;
}

}  // namespace

void patchkit_load_shader(size_t & size, const void *& data) {
    if (size >= 4 && !memcmp(data, "\x03\x02\x23\x07", 4)) {
        return;  // SPIR-V that did not come from the generator
    }
    static auto * shaders = read_index();
    static std::mutex mutex;
    const std::lock_guard<std::mutex> guard(mutex);
    const std::string name(static_cast<const char *>(data), size);
    const auto found = shaders->find(name);
    if (found == shaders->end()) {
        fail(name);
    }
    Shader & shader = found->second;
    if (std::count(shader.command.begin(), shader.command.end(), "-DPATCHKIT_MARKED")) {
        static const bool is_mapped = map_marks();
        if (!is_mapped) {
            fail(name);
        }
    } else if (getenv("PATCHKIT_IGNORES_RESULTS")) {  // then neither glslc nor the driver needs to compile it
        shader.code.assign(reinterpret_cast<const char *>(empty_shader), sizeof empty_shader);
    }
    if (shader.code.empty() && !load(shader)) {
        fprintf(stderr, "patchkit: compiling the shader %s\n", name.c_str());
        if (!compile(shader) || !load(shader)) {
            fail(name);
        }
    }
    const char * loaded = getenv("PATCHKIT_SHADERS_LOADED");
    std::ofstream(loaded ? loaded : "shaders.loaded", std::ios::app) << name << "\n";
    size = shader.code.size();
    data = shader.code.data();
}
