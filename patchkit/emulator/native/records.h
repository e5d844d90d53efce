// Lists of the accesses to a cell of memory. There are billions of cells, so a list is one word.
#pragma once

#include <utility>

#include "ordering.h"
#include "report.h"

namespace emulator {

template <class T> class Pool {
  public:
    T & operator[](u32 index) { return items[index]; }
    void remove(u32 index) { unused.push_back(index); }

    u32 add(T item, u32 most) {
        if (unused.empty()) {
            if (items.size() == most) report::lacks("room to check this many accesses for races");
            unused.push_back(items.size()), items.emplace_back();
        }
        const u32 index = unused.back();
        unused.pop_back(), items[index] = std::move(item);
        return index;
    }

  private:
    std::vector<T> items = std::vector<T>(1);  // so that no index is 0
    std::vector<u32> unused;
};

struct SharedEvent : Event {
    std::shared_ptr<const Agent> owner;
    u32 references;
};

// It is never destroyed, since the program's destructors may free memory.
inline Pool<SharedEvent> & events = *new Pool<SharedEvent>;

inline u32 hold_event(const Event & event) {
    return events.add({event, event.agent->shared_from_this(), 1}, 1 << 25);
}

INLINE void drop_event(u32 index) {
    if (!--events[index].references) events[index].owner.reset(), events.remove(index);
}

struct Record {
    u32 event : 31, is_outdated : 1;  // another value has been stored since
    Mask lanes;
};

// The newest comes first. The word is 0, or a last record with one lane, or the index of a link.
class Records {
    template <class Rest> struct LinkTo {
        Record record;
        Rest rest;
    };
    using Link = LinkTo<Records>;

  public:
    explicit operator bool() const { return word; }

    INLINE Record front() const {
        return is_link() ? link().record : Record{word >> 6, word >> 5 & 1, bit.of[word & 31]};
    }

    INLINE Records * rest() const { return is_link() ? &link().rest : nullptr; }

    INLINE void push(Record record) {
        ++events[record.event].references;
        word =
            !word && count(record.lanes) == 1 ? packed(record) : linked | links.add({record, *this}, linked);
    }

    INLINE void pop() {
        drop_event(front().event);
        if (is_link()) links.remove(word - linked);
        word = is_link() ? link().rest.word : 0;
    }

    INLINE void forget(Time floor) {
        while (word && events[front().event].time <= floor) pop();
    }

    // `visit` may change each record, and removes it by clearing its lanes. It gives false to stop.
    template <class Visit> INLINE void edit(Visit visit) {
        for (Records * at = this; at && *at;) {
            Record record = at->front();
            if (!visit(record, events[record.event])) return;
            if (!record.lanes) {
                at->pop();
                continue;
            }
            at->is_link() ? void(at->link().record = record) : void(at->word = packed(record));
            at = at->rest();
        }
    }

  private:
    static constexpr u32 linked = 1u << 31;
    static Pool<Link> & links;

    static u32 packed(Record it) { return it.event << 6 | it.is_outdated << 5 | first(it.lanes); }
    bool is_link() const { return word & linked; }
    Link & link() const { return links[word - linked]; }

    u32 word = 0;
};

inline Pool<Records::Link> & Records::links = *new Pool<Link>;

}  // namespace emulator
