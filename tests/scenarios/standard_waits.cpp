// Hangs in the C++ library's waits, and in loops of waits that time out.
#include <barrier>
#include <condition_variable>
#include <csignal>
#include <future>
#include <latch>
#include <semaphore>
#include <vector>

#include "tests/scenarios/stall_parts.h"

using namespace std::chrono_literals;

static int queued;

NAMED static void change_queue(int by) {
    const std::lock_guard lock(state_lock);
    queued += by;
    changed.notify_all();
}

NAMED static void next_batch() {
    std::unique_lock lock(state_lock);
    while (queued == 0) changed.wait_for(lock, 30ms);
    --queued;
}

SCENARIO(times_out_after_the_producer) {
    const std::jthread producer(change_queue, 1);
    for (;;) next_batch();
}

SCENARIO(polls_beside_a_handler_of_no_use) {
    be_a_job();
    signal(SIGTERM, [](int) {});
    while (!is_ready) std::this_thread::sleep_for(20ms);
}

NAMED static void warm_up() { const std::lock_guard lock(state_lock); }

SCENARIO(times_out_holding_the_task_s_lock) {
    const std::lock_guard lock(state_lock);
    const std::future<void> warming = std::async(std::launch::async, warm_up);
    while (warming.wait_for(30ms) != std::future_status::ready) {
    }
}

NAMED static void handle_request() {
    static std::counting_semaphore<2> slots(2);
    slots.acquire();
}

SCENARIO(task_awaits_a_leaked_slot) {
    for (;;) std::async(std::launch::async, handle_request).get();
}

NAMED static void take_both(std::binary_semaphore& first, std::binary_semaphore& second) {
    static Barrier both_have_one;
    first.acquire();
    both_have_one.wait();
    second.acquire();
}

static std::binary_semaphore index_is_free(1);
static std::binary_semaphore cache_is_free(1);
NAMED static void look_up() { take_both(index_is_free, cache_is_free); }
NAMED static void evict() { take_both(cache_is_free, index_is_free); }

SCENARIO(semaphores_in_opposite_orders) {
    const std::jthread reader(look_up);
    const std::jthread cleaner(evict);
}

struct Session {
    NAMED void serve() {
        std::unique_lock lock(mutex);
        for (is_open = true; !is_closed;) wake.wait(lock);
    }
    // Returns once the thread waits.
    NAMED void open() {
        thread = std::thread(&Session::serve, this);
        while (!is_open) usleep(1000);
        const std::lock_guard lock(mutex);
    }
    NAMED void close() {
        is_closed = true;
        wake.notify_all();
        thread.join();
    }

    std::mutex mutex;
    std::condition_variable wake;
    std::atomic<bool> is_open;
    std::atomic<bool> is_closed;
    std::thread thread;
};

NAMED static void load_model(Session& session) { session.open(); }

SCENARIO(child_replaces_a_session) {
    Session inherited;
    load_model(inherited);
    status_of(in_child([&] {
        Session own;
        own.open();
        inherited.close();
    }));
}

SCENARIO(child_restarts_a_session_and_forgets_to_wake_it) {
    Session session;
    load_model(session);
    status_of(in_child([&] {
        new (&session) Session{};
        session.open();
        session.wake.notify_all();
        session.thread.join();
    }));
}

SCENARIO(latch_awaits_a_deadline) {
    std::latch warm(1);
    const std::jthread worker([&] {
        const auto end = std::chrono::steady_clock::now() + 200s;
        while (std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(20ms);
        warm.count_down();
    });
    warm.wait();
}

SCENARIO(latch_beside_an_idle_worker) {
    std::latch loaded(2);
    const std::jthread worker([&] {
        loaded.count_down();
        wait_for_orders();
    });
    loaded.wait();
}

NAMED static void start_loader() {
    std::thread([] {}).detach();
}

SCENARIO(loader_returns_before_its_signal) {
    start_loader();
    wait_for_orders();
}

NAMED static void prefetch() {
    std::unique_lock lock(state_lock);
    for (; !is_ready; ++queued) {
        changed.wait(lock, [] { return queued < 2; });
        sem_post(&items);
    }
}

NAMED static void stop_loader(std::thread& producer) { producer.join(); }

SCENARIO(joins_a_producer_at_a_full_queue) {
    sem_init(&items, 0, 0);
    std::thread producer(prefetch);
    for (int batch = 0; batch < 2; ++batch) {
        take_item();
        change_queue(-1);
    }
    take_item();
    stop_loader(producer);
}

NAMED static void consume(int input) {
    for (char byte = 0; read(input, &byte, 1) > 0;) {
    }
}

NAMED static pid_t start_consumer(int& input) {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    const pid_t child = in_child([&] {
        close(ends[1]);
        consume(ends[0]);
    });
    close(ends[0]);
    input = ends[1];
    return child;
}

SCENARIO(later_worker_keeps_the_input_open) {
    int inputs[2] = {};
    pid_t workers[2] = {};
    for (int i = 0; i < 2; ++i) workers[i] = start_consumer(inputs[i]);
    close(inputs[0]);
    status_of(workers[0]);
}

NAMED static void start_idle_helper() { in_child(sleep_for_ever); }

SCENARIO(idle_child_keeps_the_writing_end) {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    start_idle_helper();
    in_child([&] { EXPECT(write(ends[1], "x", 1) == 1); });
    close(ends[1]);
    for (char byte = 0; read(ends[0], &byte, 1) > 0;) {
    }
}

NAMED static void start_decoder(std::promise<int>& batch) {
    std::thread([&batch] {
        if (queued != 0) batch.set_value(queued);
    }).detach();
}

SCENARIO(decoder_returns_without_its_promise) {
    std::promise<int> batch;
    start_decoder(batch);
    batch.get_future().get();
}

NAMED static void load_weights(std::promise<int>* loaded) {
    if (queued == 0) return;
    loaded->set_value(queued);
}

SCENARIO(loader_returns_without_its_promise) {
    std::promise<int> weights;
    std::thread(load_weights, &weights).detach();
    weights.get_future().get();
}

SCENARIO(replica_has_fewer_steps) {
    std::barrier step(3);
    std::vector<std::jthread> replicas;
    for (const int steps : {5, 5, 4}) {
        replicas.emplace_back([&step, steps] {
            for (int i = 0; i < steps; ++i) step.arrive_and_wait();
        });
    }
}

SCENARIO(last_batch_never_fills) {
    static std::mutex guard;
    static std::condition_variable has_grown;
    static std::vector<std::promise<int>> requests;
    struct Batcher {
        NAMED static void gather() {
            std::unique_lock held(guard);
            has_grown.wait(held, [] { return requests.size() == 4; });
        }
    };
    std::thread(Batcher::gather).detach();
    std::unique_lock held(guard);
    std::future<int> answer = requests.emplace_back().get_future();
    has_grown.notify_one();
    held.unlock();
    answer.get();
}
