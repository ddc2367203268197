// While an operation is pending on the network, NCCL has a thread that polls all its connections without
// rest. Tests preload this under a name like NCCL's.
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static void* make_progress(void*) {
    static pthread_mutex_t posted = PTHREAD_MUTEX_INITIALIZER;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return nullptr;
    // Many ranks share the tests' few processors.
    setpriority(PRIO_PROCESS, gettid(), 5);
    for (unsigned long rounds = 0;; ++rounds) {
        asm volatile("" : "+r"(rounds));  // so that it looks like work
        char byte = 0;
        recv(ends[0], &byte, 1, MSG_DONTWAIT);
        if (pthread_mutex_trylock(&posted) == 0) pthread_mutex_unlock(&posted);
    }
}

static void start() {
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, make_progress, nullptr) == 0) pthread_detach(thread);
}

[[gnu::constructor]] static void start_in_each_child() { pthread_atfork(nullptr, nullptr, start); }
