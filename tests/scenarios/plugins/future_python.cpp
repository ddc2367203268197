// Looks like a CPython that is newer than any known, and has nothing behind it.
#include <pthread.h>

extern "C" {
extern const unsigned long Py_Version = 0x036300f0;

void _PyEval_EvalFrameDefault() {}

int run_plugin() {
    pthread_spinlock_t lock = 0;
    return pthread_spin_init(&lock, 0) + 1;
}
}
