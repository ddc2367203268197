// Linked without libc, so it asks for no version of these functions.
#include <pthread.h>

extern "C" int time_out() {
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const timespec past{};
    pthread_cond_init(&condition, nullptr);
    pthread_mutex_lock(&mutex);
    const int result = pthread_cond_timedwait(&condition, &mutex, &past);
    pthread_cond_signal(&condition);
    pthread_mutex_unlock(&mutex);
    pthread_cond_destroy(&condition);
    return result;
}
