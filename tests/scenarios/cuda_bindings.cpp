// Which runtime a plugin's calls reach, while libraries come and go. The arguments are a library that acts as
// it is unloaded, the client, the client with its own copy of the runtime, and a library that brings both.
#include <dlfcn.h>
#include <link.h>
#include <sys/wait.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "tests/scenarios/scenario.h"

static void* load(const char* name, int scope = RTLD_LOCAL) {
    void* library = dlopen(name, RTLD_NOW | scope);
    EXPECT(library != nullptr);
    return library;
}

// 1 if an earlier run has left its error in the same runtime. 0 only if all its calls have reached one
// runtime.
static int run(void* plugin) { return reinterpret_cast<int (*)()>(dlsym(plugin, "run_plugin"))(); }

static void unload_and(void* library, void (*act)()) {
    *static_cast<void (**)()>(dlsym(library, "on_unload")) = act;
    EXPECT(dlclose(library) == 0);
}

// One call site, also where `function` ends in a jump.
[[gnu::noinline]] static void expect_success(int (*function)()) { EXPECT(function() == 0); }

// A dlclose waits for the loader's list, whose holder waits for this thread.
static void call_while_a_dlclose_waits(int (*call)()) {
    static std::mutex gate;
    static std::atomic<int> arrived = 0;
    void* other = load(arguments[0]);
    std::unique_lock lock(gate);
    const auto pass_the_gate = [](dl_phdr_info*, size_t, void*) {
        ++arrived;
        const std::lock_guard passing(gate);
        return 1;
    };
    std::thread lister([&] { dl_iterate_phdr(pass_the_gate, nullptr); });
    while (arrived != 1) usleep(1000);
    std::thread closer([&] { unload_and(other, [] { ++arrived; }); });
    while (arrived != 2) usleep(1000);
    expect_success(call);
    lock.unlock();
    lister.join();
    closer.join();
}

SCENARIO(calls_again_while_a_dlclose_waits) {
    const auto call = reinterpret_cast<int (*)()>(dlsym(load(arguments[1]), "initialize"));
    expect_success(call);
    call_while_a_dlclose_waits(call);
}

// The runtime is a preload. Its first call sets the recorder up, from another site.
SCENARIO(calls_a_start_up_library_while_a_dlclose_waits) {
    const auto call = reinterpret_cast<int (*)()>(dlsym(load(arguments[1]), "initialize"));
    EXPECT(call() == 0);
    call_while_a_dlclose_waits(call);
}

// If each call waited for this dlclose to end, they would take longer than any test's patience.
SCENARIO(child_s_destructor_makes_many_calls) {
    static int (*call)();
    if (fork() != 0) {
        int status = 0;
        EXPECT(wait(&status) > 0 && status == 0);
        return;
    }
    call = reinterpret_cast<int (*)()>(dlsym(load(arguments[1]), "initialize"));
    unload_and(load(arguments[0]), [] {
        for (int i = 0; i < 10'000; ++i) EXPECT(call() == 0);
    });
}

SCENARIO(keeps_its_runtime_when_another_becomes_global) {
    load("libcudart.so.13");
    void* plugin = load(arguments[2]);
    EXPECT(run(plugin) == 0);
    load("libcudart.so.13", RTLD_GLOBAL);
    unload_and(load(arguments[0]), nullptr);
    EXPECT(run(plugin) == 1);
    EXPECT(run(plugin) == 0);
}

SCENARIO(takes_a_global_runtime_that_came_after_its_own) {
    load("libcudart-copy.so.13");
    load("libcudart.so.13", RTLD_GLOBAL);
    EXPECT(run(load(arguments[1])) == 0);
    void* plugin = load(arguments[2]);
    EXPECT(run(plugin) == 1);
    EXPECT(run(plugin) == 0);
}

SCENARIO(ignores_a_global_runtime_that_came_after_itself) {
    void* plugin = load(arguments[2]);
    load("libcudart.so.13", RTLD_GLOBAL);
    EXPECT(run(load(arguments[1])) == 0);
    EXPECT(run(plugin) == 0);
}

SCENARIO(takes_the_place_of_a_plugin_with_another_runtime) {
    void* first = load(arguments[1]);
    EXPECT(run(first) == 0 && dlclose(first) == 0);
    EXPECT(run(load(arguments[2])) == 0);
}

SCENARIO(keeps_its_runtime_when_an_older_one_becomes_global) {
    load("libcudart-copy.so.13");
    load("libcudart.so.13");
    void* plugin = load(arguments[2]);
    load("libcudart.so.13", RTLD_GLOBAL);
    EXPECT(run(plugin) == 0);
}

SCENARIO(takes_a_global_runtime_when_it_is_loaded_again) {
    load("libcudart.so.13");
    load("libcudart-copy.so.13");
    void* plugin = load(arguments[2]);
    EXPECT(run(plugin) == 0 && dlclose(plugin) == 0);
    load("libcudart.so.13", RTLD_GLOBAL);
    EXPECT(run(load(arguments[2])) == 0);
}

SCENARIO(takes_the_runtime_of_the_library_that_brought_it) { EXPECT(run(load(arguments[3])) == 0); }
