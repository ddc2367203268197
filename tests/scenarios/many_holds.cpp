// A thread whose holds swell and shrink over many blocks, and end in every way that one can.
#include <algorithm>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

namespace {

struct Entry {
    std::unique_ptr<Mutex> lock;
    bool is_recursive = false;
    int depth = 0;
};

void take(Entry& entry, bool is_recursive) {
    if (entry.lock == nullptr)
        entry = {std::make_unique<Mutex>(is_recursive ? PTHREAD_MUTEX_RECURSIVE : PTHREAD_MUTEX_DEFAULT),
                 is_recursive};
    if (entry.depth != 0 && !entry.is_recursive) return;
    EXPECT(pthread_mutex_trylock(&entry.lock->mutex) == 0);
    ++entry.depth;
}

void let_go(Entry& entry, unsigned how) {
    if (entry.depth == 0) return;
    if (how == 0) {
        entry = {};
    } else if (how == 1) {
        EXPECT(pthread_mutex_init(&entry.lock->mutex, nullptr) == 0);
        entry.is_recursive = false;
        entry.depth = 0;
    } else if (how == 2 && !entry.is_recursive) {
        std::thread([&] { entry.lock->unlock(); }).join();
        entry.depth = 0;
    } else {
        EXPECT(entry.lock->unlock() == 0);
        --entry.depth;
    }
}

}  // namespace

// Prints the addresses that it holds in the end. Its forked child ends with the same.
SCENARIO(churns) {
    std::minstd_rand random(number_argument());
    std::vector<Entry> entries(1500);
    for (const unsigned takes_in_100 : {90U, 0U, 0U, 0U, 70U, 10U, 50U, unsigned(number_argument(1))}) {
        for (int step = 0; step < 6000; ++step) {
            Entry& entry = entries[random() % entries.size()];
            random() % 100 < takes_in_100 ? take(entry, random() % 4 == 0) : let_go(entry, random() % 24);
        }
    }
    EXPECT(status_of(in_child([] {})) == 0);
    for (const Entry& entry : entries) {
        if (entry.depth != 0) std::printf("%ld\n", reinterpret_cast<long>(entry.lock.get()));
    }
    std::fflush(stdout);
    _exit(0);
}
