// Waits as an MPI library does that has a processor to itself: with no yield, a count of its rounds, and a
// timer.
#include <x86intrin.h>

#include <atomic>
#include <cstdint>
#include <cstring>

static std::atomic<uint64_t> rounds;
static std::atomic<uint64_t> last_tick;

[[gnu::noinline]] static void progress() {
    ++rounds;
    last_tick = __rdtsc();
}

// It uses the registers that its callers may keep their counts in, and so saves them.
[[gnu::noinline]] static void wait_for(uint64_t count) {
    asm volatile("" ::: "rbx", "r12", "r13", "r14", "r15");
    for (uint64_t turn = 0; turn < count; ++turn) progress();
}

[[gnu::noinline]] static void complete(uint64_t count) {
    asm volatile("" ::: "rbx", "r12", "r13", "r14", "r15");
    wait_for(count);
    asm volatile("");
}

extern "C" int MPI_Allreduce(uint64_t count) {
    complete(count);
    return 0;
}

extern "C" int MPI_Recv() {
    complete(UINT64_MAX);
    return 0;
}

// The message arrives in pieces, each of which is copied by the loop that polls.
[[gnu::noinline]] static void wait_for_pieces(char* buffer, size_t size) {
    progress();
    std::memmove(buffer, buffer + size / 2, size / 2);
    asm volatile("");
}

extern "C" int MPI_Bcast(char* buffer, size_t size) {
    wait_for_pieces(buffer, size);
    return 0;
}
