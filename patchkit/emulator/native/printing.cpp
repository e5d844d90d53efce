// printf and assert, in a kernel.
#include <driver_types.h>

#include <cstdio>
#include <cstring>

#include "machine.h"

namespace emulator {
namespace {

struct Reader {
    Warp & warp;
    const Instruction & in;
    u32 lane;

    template <class T> T read(u64 address) const {
        Access access = {Space::generic, plain, {}};
        T values[32];
        access.addresses[lane] = address;
        warp.load<sizeof(T)>(in, bit.of[lane], access, values);
        return values[lane];
    }

    template <class T> T next(u64 & address) const {
        address = (address + 2 * sizeof(T) - 1) / sizeof(T) * sizeof(T);
        return read<T>(address - sizeof(T));
    }

    std::string text(u64 address) const {
        std::string found;
        for (u8 c; (c = read<u8>(address++)) && c != u8(poison);) found += c;
        return found;
    }
};

template <class T> std::string formatted(const std::string & format, T value) {
    std::string text(max(0, snprintf(nullptr, 0, format.c_str(), value)), '\0');
    snprintf(text.data(), text.size() + 1, format.c_str(), value);
    return text;
}

}  // namespace

int Warp::print(const Instruction & in, u32 lane, u64 format, u64 arguments) {
    const Reader reader = {*this, in, lane};
    const std::string text = reader.text(format);
    std::string line;
    int parsed = 0;
    for (size_t i = 0; i < text.size(); ++i) {
        const size_t end = text[i] == '%' ? text.find_first_not_of("-+ #.*0123456789hlz", i + 1) : text.npos;
        if (end == text.npos || !strchr("cdiouxXpeEfgGaAs", text[end])) {
            line += text[i];
            i += text.compare(i, 2, "%%") == 0;
            continue;
        }
        std::string field = text.substr(i, end + 1 - i);
        for (size_t star; (star = field.find('*')) != field.npos;)
            field.replace(star, 1, std::to_string(reader.next<s32>(arguments)));
        if (text[end] == 's')
            line += formatted(field, reader.text(reader.next<u64>(arguments)).c_str());
        else if (strchr("eEfgGaA", text[end]))
            line += formatted(field, reader.next<f64>(arguments));
        else if (field.find_first_of("lzp") != field.npos)
            line += formatted(field, reader.next<u64>(arguments));
        else
            line += formatted(field, reader.next<u32>(arguments));
        i = end, ++parsed;
    }
    fputs(line.c_str(), stdout);
    fflush(stdout);
    return parsed;
}

void Warp::fail_assertion(const Instruction & in, u32 lane, u64 message, u64 file, u32 line) {
    const Reader reader = {*this, in, lane};
    fprintf(stderr, "%s:%u: %s: Assertion `%s` failed.\n", reader.text(file).c_str(), line,
            state(*this).describe(lane).c_str(), reader.text(message).c_str());
    fail(cudaErrorAssert);
}

}  // namespace emulator
