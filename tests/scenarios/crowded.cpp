// Programs that fill one of the recorder's tables, and only then do what matters.
#include <dlfcn.h>
#include <fcntl.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/scenarios/scenario.h"

static Mutex some_lock;

NAMED static void take_lock() {
    pthread_mutex_lock(&some_lock.mutex);
    pthread_mutex_unlock(&some_lock.mutex);
}

static void (*at_the_bottom)() = take_lock;

using Random = std::minstd_rand;
static void (*next_hop(Random& random))(Random&, int);

template <size_t Number>
NAMED static void hop(Random& random, int depth) {
    depth == 0 ? at_the_bottom() : next_hop(random)(random, depth - 1);
}

static void (*next_hop(Random& random))(Random&, int) {
    static constexpr auto hops = []<size_t... Numbers>(std::index_sequence<Numbers...>) {
        return std::array{hop<Numbers>...};
    }
    (std::make_index_sequence<128>{});
    return hops.at(random() % hops.size());
}

// Of each of this many calls, nearly every frame is new to the recorder.
static void make_stacks() {
    Random random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same in every run
    for (long i = 0; i < number_argument(); ++i) hop<0>(random, 40);
}

NAMED static void comes_last(int depth, void (*then)()) { depth == 0 ? then() : comes_last(depth - 1, then); }

NAMED static void take_last_lock() {
    pthread_mutex_lock(&some_lock.mutex);
    pthread_mutex_unlock(&some_lock.mutex);
}

SCENARIO(distinct_stacks) {
    make_stacks();
    comes_last(30, take_last_lock);
}

SCENARIO(crashes_after_distinct_stacks) {
    make_stacks();
    comes_last(30, abort);
}

// As a JIT compiler does over days: each lock is taken from an address that is new.
SCENARIO(generates_code) {
    // push %rax; call *%rdi; pop %rax; ret
    constexpr std::array<uint8_t, 8> kCaller{0x50, 0xff, 0xd7, 0x58, 0xc3};
    constexpr size_t kSize = 1'100'000 * kCaller.size();
    auto* code = static_cast<char*>(
        mmap(nullptr, kSize, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT(code != MAP_FAILED);
    for (size_t at = 0; at < kSize; at += kCaller.size()) std::memcpy(code + at, &kCaller, kCaller.size());
    for (size_t at = 0; at < kSize; at += kCaller.size())
        reinterpret_cast<void (*)(void (*)())>(code + at)(take_lock);
    comes_last(30, take_last_lock);
}

NAMED static void call_through(const std::string& plugin, void (*callback)()) {
    void* library = dlopen(plugin.c_str(), RTLD_NOW);
    EXPECT(library != nullptr);
    reinterpret_cast<void (*)(void (*)())>(dlsym(library, "call_back"))(callback);
    dlclose(library);
}

// Loads a fresh copy of the plugin under more names than the recorder has room for, and returns the copy.
static std::string load_generated_plugins() {
    std::string copy = std::filesystem::absolute("generated.so");
    std::filesystem::copy_file(arguments[0], copy);
    for (int i = 0; i < 17'000; ++i) {
        const std::string name = copy + std::to_string(i);
        std::filesystem::create_hard_link(copy, name);
        call_through(name, take_lock);
        std::filesystem::remove(name);
    }
    return copy;
}

SCENARIO(uses_library_after_generated_plugins) {
    load_generated_plugins();
    call_through(arguments[0], take_last_lock);
}

SCENARIO(crashes_in_a_generated_plugin) { call_through(load_generated_plugins(), abort); }

NAMED static void open_log() { EXPECT(open("/dev/null", O_RDONLY) >= 0); }

template <size_t Number>
NAMED static void start_service() {
    open_log();
    usleep(5000);
}

SCENARIO(opens_logs_after_distinct_stacks) {
    make_stacks();
    []<size_t... Numbers>(std::index_sequence<Numbers...>) {
        for (const auto start : {start_service<Numbers>...}) {
            start();
            take_lock();
        }
    }
    (std::make_index_sequence<200>{});
}

// Each of these call sites has had many descriptors at once.
NAMED static void open_and_close_many() {
    std::array<int, 20> files{};
    for (int& file : files) file = open("/dev/null", O_RDONLY);
    for (const int file : files) close(file);
}

SCENARIO(leaks_after_many_bursts) {
    at_the_bottom = open_and_close_many;
    make_stacks();
    for (int i = 0; i < 400; ++i) {
        open_log();
        usleep(2000);
    }
}

static Mutex early_lock;
static Mutex late_lock;

NAMED static void leak_early() { early_lock.lock(); }
NAMED static void leak_late() { late_lock.lock(); }
NAMED static void leak_one_of_many(Mutex& lock) { lock.lock(); }

// Waits for the lock that its argument names.
NAMED static void await_leaked_lock() {
    (std::string(arguments[0]) == "early" ? early_lock : late_lock).lock();
}

SCENARIO(one_thread_leaks_many_locks) {
    std::vector<Mutex> locks(5000);
    leak_early();
    for (size_t i = 0; i < locks.size(); ++i) {
        leak_one_of_many(locks[i]);
        if (i == locks.size() / 2) leak_late();
    }
    std::thread(await_leaked_lock).join();
}

SCENARIO(many_threads_leak_a_lock) {
    std::vector<Mutex> locks(5000);
    std::thread(leak_early).join();
    for (size_t i = 0; i < locks.size(); ++i) {
        std::thread(leak_one_of_many, std::ref(locks[i])).join();
        if (i == locks.size() / 2) std::thread(leak_late).join();
    }
    await_leaked_lock();
}

// As a striped table does to grow. The second time they are free, though some holds made way.
SCENARIO(takes_every_stripe) {
    std::vector<Mutex> locks(5000);
    const auto take_all = [&] {
        for (Mutex& lock : locks) lock.lock();
        for (Mutex& lock : locks) lock.unlock();
    };
    std::thread(take_all).join();
    take_all();
}

NAMED static void take_pair(Mutex& first, Mutex& second) {
    for (Mutex* lock : {&first, &second}) lock->lock();
    for (Mutex* lock : {&second, &first}) lock->unlock();
}

SCENARIO(inverts_after_a_long_chain) {
    std::vector<Mutex> chain(40'000);
    for (size_t i = 1; i < chain.size(); ++i) take_pair(chain[i - 1], chain[i]);
    std::atomic<bool> has_taken_both = false;
    const std::jthread other([&] {
        has_taken_both.wait(false);
        take_pair(late_lock, early_lock);
    });
    take_pair(early_lock, late_lock);
    has_taken_both = true;
    has_taken_both.notify_one();
}

// The first stripe keeps the two orders apart.
SCENARIO(loses_its_gate) {
    std::vector<Mutex> stripes(5000);
    const auto take_in_order = [&](Mutex& first, Mutex& second) {
        for (Mutex* lock : {&first, &second}) lock->lock();
        for (Mutex* lock : {&second, &first, stripes.data()}) lock->unlock();
    };
    Barrier has_taken_all;
    const std::jthread other([&] {
        has_taken_all.wait();
        stripes[0].lock();
        take_in_order(late_lock, early_lock);
    });
    for (Mutex& stripe : stripes) stripe.lock();
    has_taken_all.wait();
    for (size_t i = 1; i < stripes.size(); ++i) stripes[i].unlock();
    take_in_order(early_lock, late_lock);
}
