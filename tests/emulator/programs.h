// For a file of small programs. Each fails unless CUDA answered as its manual says.
#pragma once

#include <cstdio>
#include <map>
#include <string>

#define PROGRAM(name)                                        \
    static void name();                                      \
    static const auto name##_entry = programs[#name] = name; \
    static void name()
#define WANT(wanted, ...) (int(__VA_ARGS__) == (wanted) || (puts(#__VA_ARGS__), failed = true))

static std::map<std::string, void (*)()> programs;
static bool failed;
