// More locks held at once than a fact of lock order has room for.
#include <algorithm>
#include <array>
#include <mutex>

#include "tests/scenarios/scenario.h"

// As an allocator's fork handlers do, and then with no fork.
SCENARIO(holds_a_dozen_at_once) {
    static std::array<std::mutex, 12> arenas;
    const auto lock_all = [] { std::ranges::for_each(arenas, &std::mutex::lock); };
    const auto unlock_all = [] { std::ranges::for_each(arenas, &std::mutex::unlock); };
    pthread_atfork(lock_all, unlock_all, unlock_all);
    for (int i = 0; i < 2; ++i) status_of(in_child([] {}));
    lock_all();
    unlock_all();
}
