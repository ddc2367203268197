// Preloaded behind the recorder, so that its handler runs after the recorder's own.
#include <pthread.h>

static void (*callback)();

extern "C" void call_before_fork(void (*function)()) { callback = function; }

[[gnu::constructor]] static void register_handler() {
    pthread_atfork([] { callback != nullptr ? callback() : void(); }, nullptr, nullptr);
}
