// Another tool's preload, which says what it has caught.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

static int caught(const char* name) {
    dprintf(STDOUT_FILENO, "%s\n", name);
    return -1;
}

int shm_open(const char* /*name*/, int /*flags*/, mode_t /*mode*/) { return caught("shm_open"); }
int execv(const char* /*path*/, char* const* /*arguments*/) noexcept { return caught("execv"); }
int execvp(const char* /*file*/, char* const* /*arguments*/) noexcept { return caught("execvp"); }

// As ThreadSanitizer's does.
pid_t vfork() noexcept {
    caught("vfork");
    return fork();
}
