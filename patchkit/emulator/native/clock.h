// A vector clock: for each key, the time up to which its accesses are known.
#pragma once

#include <memory>

#include "numbers.h"

namespace emulator {

using Time = u64;
inline Time now = 0;  // one thread of the host emulates at a time, and each access takes a tick

// Clocks share what they have in common, so a grid's blocks can all learn of each other in linear time.
class Clock {
  public:
    struct Node;

    Clock() = default;
    Clock(u64 key, Time);

    Time operator[](u64 key) const;
    Clock & operator|=(const Clock &);
    Clock operator|(const Clock & other) const { return Clock(*this) |= other; }
    bool covers(const Clock & other) const { return (*this | other).root == root; }
    explicit operator bool() const { return bool(root); }

  private:
    std::shared_ptr<const Node> root;
};

}  // namespace emulator
