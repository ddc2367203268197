// A package's native library, which calls back into the program: on a thread of its own, or under a lock.
#include <netinet/in.h>
#include <semaphore.h>
#include <sys/socket.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

namespace {

void listen_on_loopback() {
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    if (bind(server, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
        listen(server, 1) == 0)
        accept(server, nullptr, nullptr);
}

}  // namespace

// Behaves as h5py's does, for two threads. The first takes no semaphore, and the second does so for it.
struct FastRLock {
    FastRLock() { sem_init(&real, 0, 1); }

    [[gnu::noinline]] void acquire() {
        if (users++ == 0) return;
        sem_wait(&real);
        sem_wait(&real);
        is_handed_over = true;
    }
    void release() {
        if (--users != 0 || is_handed_over) sem_post(&real);
    }

    sem_t real{};
    std::atomic<int> users = 0;
    std::atomic<bool> is_handed_over = false;
};

extern "C" void call_on_own_thread(void (*callback)()) {
    std::thread(listen_on_loopback).detach();
    std::promise<void> done;
    std::thread caller([&] {
        callback();
        done.set_value();
    });
    done.get_future().wait();
    caller.join();
}

extern "C" void call_under_lock(void (*callback)()) {
    static FastRLock lock;
    lock.acquire();
    callback();
    lock.release();
}

extern "C" void call_under_guard(void (*callback)()) {
    static std::mutex mutex;
    const std::lock_guard held(mutex);
    callback();
}
