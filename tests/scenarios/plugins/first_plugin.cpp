#include <pthread.h>

extern "C" [[gnu::noinline]] int inside_first_plugin() {
    pthread_spinlock_t lock = 0;
    return pthread_spin_init(&lock, 0) + 1;
}

extern "C" int run_plugin() { return inside_first_plugin() + 1; }
