// Backtraces of any process with a CUDA context show two threads of the driver's in poll. Tests preload this
// under a name like NVIDIA's.
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <initializer_list>

template <int Timeout>
static void* listen(void*) {
    pollfd events{eventfd(0, EFD_CLOEXEC), POLLIN, 0};
    for (;;) poll(&events, 1, Timeout);
}

[[gnu::constructor]] static void start() {
    for (const auto routine : {listen<-1>, listen<100>}) {
        pthread_t thread{};
        if (pthread_create(&thread, nullptr, routine, nullptr) == 0) pthread_detach(thread);
    }
}
