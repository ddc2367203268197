// Programs that count on how a process is laid out, and on which function a name leads to.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>

#include <cstring>
#include <thread>

#include "tests/scenarios/scenario.h"

template <class Function>
static Function* from_plugin(const char* name) {
    void* plugin = dlopen(arguments[0], RTLD_NOW);
    EXPECT(plugin != nullptr);
    return reinterpret_cast<Function*>(dlsym(plugin, name));
}

// As setproctitle does, which writes over all of it.
SCENARIO(measures_room_for_a_title) {
    const char* end = arguments[-1] + std::strlen(arguments[-1]) + 1;
    const char* const begin = end;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (*entry == end) end += std::strlen(end) + 1;
    }
    const char* last = std::getenv("LAST");
    EXPECT(environ[0] == begin && end == last + std::strlen(last) + 1);
    std::printf("%s\n", std::getenv("GPUTRACE_DIR"));
}

SCENARIO(walks_to_the_auxiliary_vector) {
    char** end = environ;
    while (*end != nullptr) ++end;
    auto* entry = reinterpret_cast<const Elf64_auxv_t*>(end + 1);
    while (entry->a_type != AT_NULL && entry->a_type != AT_PAGESZ) ++entry;
    EXPECT(long(entry->a_un.a_val) == sysconf(_SC_PAGESIZE));
}

// Each thread's first call has the loader allocate that library's TLS.
SCENARIO(computes_across_an_allocation_of_tls) {
    const auto weigh = from_plugin<double(double, double, double, double, double, double)>("weigh");
    for (int i = 0; i < 500; ++i) {
        std::thread([&] {
            void* volatile block = std::malloc(1);
            std::free(block);
            const double first = weigh(0, 0, 1, 2, 3, 4);
            EXPECT(first == weigh(0, 0, 1, 2, 3, 4));
        }).join();
    }
}

SCENARIO(waits_in_a_library_without_versions) { EXPECT(from_plugin<int()>("time_out")() == ETIMEDOUT); }

SCENARIO(compares_the_two_names_of_mmap) {
    EXPECT(dlsym(RTLD_DEFAULT, "mmap") == dlsym(RTLD_DEFAULT, "mmap64"));
}

SCENARIO(calls_what_is_wrapped) {
    EXPECT(shm_open("/absent", O_RDONLY, 0) == -1);
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork)
    const pid_t child = vfork();
    if (child == 0) _exit(0);
    EXPECT(status_of(child) == 0);
    char* const none[] = {nullptr};
    execv("/absent", none);
    execvp("/absent", none);
}
