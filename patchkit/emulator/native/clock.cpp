// A clock is an immutable Patricia tree, as in Okasaki and Gill's "Fast Mergeable Integer Maps".
#include "clock.h"

#include <vector>

namespace emulator {

using Tree = std::shared_ptr<const Clock::Node>;

struct Clock::Node {
    u64 prefix, bit;  // what its keys have in common, and where they part. A leaf has its key, and 0
    Time time;
    Tree zero, one;
};

namespace {

u64 above(u64 bit, u64 key) { return key & -bit & ~bit; }

Tree branch(u64 key, u64 bit, const Tree & zero, const Tree & one) {
    return std::make_shared<Clock::Node>(Clock::Node{above(bit, key), bit, 0, zero, one});
}

Tree join(const Tree &, const Tree &);

// Both branch at one bit. Many threads join the same large trees, so recent results are kept.
Tree join_children(const Tree & a, const Tree & b) {
    struct Joined {
        Tree a, b, result;
    };
    static auto & recent = *new std::vector<Joined>(1 << 14);
    Joined & kept = recent[(u64(a.get()) * 31 + u64(b.get())) * 0x9e3779b97f4a7c15 >> 50];
    if (kept.a == a && kept.b == b) return kept.result;
    const Tree zero = join(a->zero, b->zero), one = join(a->one, b->one);
    const auto is_result = [&](const Tree & it) { return it->zero == zero && it->one == one; };
    kept = {a, b, is_result(a) ? a : is_result(b) ? b : branch(a->prefix, a->bit, zero, one)};
    return kept.result;
}

// It gives `a` itself if that covers `b`.
Tree join(const Tree & a, const Tree & b) {
    if (!a || !b || a == b) return a ? a : b;
    if (a->bit < b->bit) return join(b, a);
    if (a->bit == b->bit && a->prefix == b->prefix)
        return a->bit ? join_children(a, b) : a->time >= b->time ? a : b;
    if (a->bit > b->bit && above(a->bit, b->prefix) == a->prefix) {
        const bool is_one = b->prefix & a->bit;
        const Tree zero = is_one ? a->zero : join(a->zero, b), one = is_one ? join(a->one, b) : a->one;
        return zero == a->zero && one == a->one ? a : branch(a->prefix, a->bit, zero, one);
    }
    const u64 bit = u64(1) << (63 - __builtin_clzll(a->prefix ^ b->prefix));
    return a->prefix & bit ? branch(a->prefix, bit, b, a) : branch(a->prefix, bit, a, b);
}

}  // namespace

Clock::Clock(u64 key, Time time) : root(std::make_shared<Node>(Node{key, 0, time, {}, {}})) {}

Time Clock::operator[](u64 key) const {
    const Node * node = root.get();
    while (node && node->bit) node = (key & node->bit ? node->one : node->zero).get();
    return node && node->prefix == key ? node->time : 0;
}

Clock & Clock::operator|=(const Clock & other) {
    if (other.root && other.root != root) root = join(root, other.root);
    return *this;
}

}  // namespace emulator
