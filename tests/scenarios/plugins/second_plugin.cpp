// Loaded where the first was, with a frame of another size.
#include <pthread.h>

extern "C" [[gnu::noinline]] int inside_second_plugin() {
    pthread_spinlock_t locks[20];
    return pthread_spin_init(locks, 0) + 1;
}

extern "C" int run_plugin() { return inside_second_plugin() + 1; }
