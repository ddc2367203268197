// Counting semaphores that run out for good.
#include <semaphore.h>

#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

static sem_t* const slots = &in_shared_memory<sem_t>();

NAMED static void fetch(bool is_cached) {
    sem_wait(slots);
    if (is_cached) return;
    sem_post(slots);
}

NAMED static void upload() {
    sem_wait(slots);
    sem_post(slots);
}

SCENARIO(in_the_main_thread) {
    sem_init(slots, 0, 3);
    std::thread(upload).join();
    for (int i = 0; i < 6; ++i) fetch(i % 2 == 1);
    upload();
}

// More threads than the table has records, many at a time.
SCENARIO(after_a_crowd) {
    sem_init(slots, 0, 3);
    std::thread(fetch, true).join();
    for (int round = 0; round < 100; ++round) {
        std::vector<std::jthread> crowd(16);
        for (std::jthread& thread : crowd) {
            thread = std::jthread([] {
                for (int i = 0; i < 50; ++i) upload();
            });
        }
    }
    for (int i = 0; i < 2; ++i) std::thread(fetch, true).join();
    std::thread(upload).join();
}

SCENARIO(in_children) {
    sem_init(slots, 1, 3);
    for (int i = 0; i < 6; ++i) status_of(in_child([&] { fetch(i % 2 == 1); }));
    upload();
}
