// For compilers, sanitizers and OpenMP.
#include <sys/wait.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

int main() {
    if (fork() == 0) _exit(0);
    wait(nullptr);
    std::mutex lock;
    std::condition_variable has_changed;
    std::vector<long> items;
    std::thread producer([&] {
        for (long i = 0; i < 10'000; ++i) {
            const std::lock_guard<std::mutex> held(lock);
            items.push_back(i);
            has_changed.notify_one();
        }
    });
    std::unique_lock<std::mutex> held(lock);
    has_changed.wait(held, [&] { return items.size() == 10'000; });
    held.unlock();
    producer.join();
    long sum = 0;
#ifdef _OPENMP
#pragma omp parallel for num_threads(4)
#endif
    for (int i = 0; i < 10'000; ++i) {
        const std::lock_guard<std::mutex> adding(lock);
        sum += items[i];
    }
    std::printf("%ld\n", sum);
}
