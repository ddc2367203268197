// A file of its own, since the report searches the waiter's file for the lines that count down.
#include <latch>
#include <thread>
#include <vector>

#include "tests/scenarios/stall_parts.h"

NAMED static void reduce_shard(int rows, std::latch* done) {
    if (rows == 0) return;
    done->count_down();
}

SCENARIO(empty_shard_skips_the_latch) {
    std::latch reduced(4);
    std::vector<std::jthread> workers;
    // NOLINTNEXTLINE(performance-inefficient-vector-operation): its growth gives one line two stacks
    for (const int rows : {5, 5, 0, 5}) workers.emplace_back(reduce_shard, rows, &reduced);
    reduced.wait();
}
