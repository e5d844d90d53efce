// What the emulator tells the process that started it: a line of JSON for each event. See report.py.
#pragma once

#include <string>

#include "counts.h"

namespace emulator::report {

// `location` and `other` are JSON.
void fault(const std::string & kind, const std::string & message, const std::string & location,
           const std::string & other);

// A kernel failed, or a launch was refused. CUDA tells the program, which may not listen.
void failed(const std::string & kind, const std::string & message, const std::string & location = "[]");
void refused(const std::string & call);
void noticed();  // the thread has fetched its last error

void launched(const std::string & kernel);  // for the first time
void invented_time();
void in_doubt(bool);  // about a read of the host's
void executed(const std::string & kernel, const std::string & texts);
void counts(const Counts &);

void cannot_tell(const std::string & lacking);  // the program goes on

// Likewise, where a correct program may have no other way, so the user can accept it.
void unchecked(const std::string & lacking, const std::string & location = "[]");
void unchecked_threads(const std::string & lacking);  // only under `emulate`

// Under `emulate`, a process is about to run a program or has been spawned. It must then load the emulator.
void process(const char * event, int id, const char * program = "");

enum class Deed { called, registered, asked, worked, launched };  // as in report.py
void note_program(Deed);

// These end the process.
[[noreturn]] void lacks(const std::string & what, const std::string & location = "[]");
[[noreturn]] void defect(const std::string & message);

// A process that dies while one of these lives was killed by the emulator, and not by the program.
struct Busy {
    Busy();
    ~Busy();
};

}  // namespace emulator::report
