// A library whose callers wait for its thread, and look again after each short timeout.
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

static std::mutex mutex;
static std::condition_variable& changed = *new std::condition_variable;
static bool has_query;

static void serve() {
    std::unique_lock lock(mutex);
    for (;; has_query = false) changed.wait(lock, [] { return has_query; });
}

extern "C" void open_database() { std::thread(serve).detach(); }

extern "C" void run_query() {
    static std::condition_variable done;
    std::unique_lock lock(mutex);
    has_query = true;
    changed.notify_one();
    while (has_query) done.wait_for(lock, std::chrono::milliseconds(20));
}
