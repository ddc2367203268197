// Jobs on the simulated device that get over a failure, or make many graphs. The first argument says how
// they end.
#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <future>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>

#include "tests/scenarios/cuda_parts.h"

NAMED static void train(int steps) {
    CUfunction kernel = some_kernel();
    for (int step = 0; step < steps; ++step) {
        work(kernel, 4);
        EXPECT(cudaStreamSynchronize(nullptr) == cudaSuccess);
    }
}

// The test makes every cudaEventSynchronize fail with a sticky error.
static void meet_the_fault() {
    cudaEvent_t event = nullptr;
    EXPECT(cudaEventCreate(&event) == cudaSuccess && cudaEventSynchronize(event) != cudaSuccess);
}

NAMED static void early_kernel() { launch(some_kernel()); }
NAMED static void late_kernel() { launch(some_kernel()); }

NAMED static void free_twice() {
    void* memory = try_allocating(kMiB);
    EXPECT(cudaFree(memory) == cudaSuccess);
    EXPECT(cudaFree(memory) != cudaSuccess);
}

static void end_as(std::string_view how) {
    if (how == "exit") return;
    if (how == "abort") abort();
    if (how == "stop") raise(SIGTERM);
    if (how == "fault") late_kernel(), meet_the_fault();
    if (how == "double_free") free_twice();
    _exit(1);
}

SCENARIO(resets_after_faults) {
    for (long round = 0; round < number_argument(1); ++round) {
        early_kernel();
        meet_the_fault();
        EXPECT(cudaDeviceReset() == cudaSuccess);
        train(500);
    }
    end_as(arguments[0]);
}

SCENARIO(resets_and_gives_up) {
    early_kernel();
    meet_the_fault();
    EXPECT(cudaDeviceReset() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
    _exit(1);
}

// Another context comes and goes, and works. The broken one stays.
SCENARIO(loses_another_context) {
    early_kernel();
    meet_the_fault();
    EXPECT(cudaSetDevice(1) == cudaSuccess && run_forward(kMiB) && cudaDeviceReset() == cudaSuccess);
    train(20);
    EXPECT(cudaSetDevice(0) == cudaSuccess && cudaDeviceSynchronize() != cudaSuccess);
    _exit(1);
}

NAMED static void serve(size_t bytes) {
    if (run_forward(bytes)) train(1);
}

SCENARIO(rejects_a_request) {
    load_model(2 * kMiB);
    for (long request = -10; request < number_argument(1); ++request)
        std::thread(serve, request == 0 ? 950 * kMiB : kMiB).join();
    end_as(arguments[0]);
}

SCENARIO(goes_without_a_workspace) {
    load_model(2 * kMiB);
    EXPECT(!run_forward(950 * kMiB));
    train(int(number_argument(1)));
    end_as(arguments[0]);
}

static void await_a_client() {
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    EXPECT(bind(listener, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0);
    EXPECT(listen(listener, 1) == 0);
    accept(listener, nullptr, nullptr);
}

SCENARIO(rejects_its_last_request) {
    load_model(2 * kMiB);
    for (const size_t bytes : {kMiB, 950 * kMiB, kMiB, 950 * kMiB}) serve(bytes);
    await_a_client();
}

SCENARIO(fills_a_pool_and_warms_up) {
    while (try_allocating(2 * kMiB) != nullptr) {
    }
    train(1);
    await_a_client();
}

NAMED static void answer_request() {
    EXPECT(try_allocating(kMiB) != nullptr && run_forward(kMiB));
    train(1);
}

// Then it does so many steps of other work.
SCENARIO(keeps_something_of_each_request) {
    for (int request = 0; request < 150; ++request) answer_request(), usleep(1000);
    train(int(number_argument()));
    await_a_client();
}

SCENARIO(leaks_until_it_rejects_a_request) {
    while (try_allocating(8 * kMiB) != nullptr) train(1);
    await_a_client();
}

SCENARIO(falls_back_to_the_processor) {
    EXPECT(try_allocating(2000 * kMiB) == nullptr);
    std::ofstream log("log");
    for (long step = 0;; ++step) {
        if (getppid() != 0 && step % 10'000 == 0) log << step << '\n' << std::flush;
    }
}

NAMED static void prefetch() {
    while (try_allocating(8 * kMiB) != nullptr) usleep(1000);
    throw std::runtime_error("a call has failed");
}

SCENARIO(learns_of_it_from_a_future) { std::async(std::launch::async, prefetch).get(); }

SCENARIO(trains_long_after_a_tuner_failed) {
    EXPECT(try_allocating(100 * kMiB) != nullptr);
    std::thread(serve, 950 * kMiB).join();
    for (int second = 0; second < 11; ++second) sleep(1), train(20);
    end_as(arguments[0]);
}

NAMED static void try_batch(size_t bytes) { _exit(try_allocating(bytes) != nullptr ? 0 : 1); }

SCENARIO(sweeps_in_children) {
    for (size_t bytes = 300 * kMiB; bytes <= 1200 * kMiB; bytes += 300 * kMiB) {
        in_child([&] { try_batch(bytes); });
        wait(nullptr);
    }
    load_model(2 * kMiB);
    for (long second = 0; second < number_argument(1); ++second) sleep(1), train(10);
    end_as(arguments[0]);
}

// Each number is a stack of its own.
NAMED static void descend(unsigned path) {
    if (path == 1) {
        EXPECT(run_forward(kMiB));
    } else if (path % 2 == 0) {
        descend(path / 2);
        EXPECT(path != 0);
    } else {
        descend(path / 2);
        asm volatile("nop");
    }
}

SCENARIO(uses_many_stacks) {
    const bool leaks = std::string_view(arguments[1]) == "leak";
    std::vector<void*> history;
    for (int round = 0; round < 3; ++round) {
        // A buffer that fills in each round. The last one ends with it full.
        for (void* item : std::exchange(history, {})) cudaFree(item);
        for (unsigned path = 1 << 15; path < 1 << 16; ++path) descend(path);
        for (int step = 0; step < 120 && (!leaks || round == 2); ++step) keep_loss(history), usleep(3000);
    }
}

NAMED static void push(std::deque<void*>& ring) {
    if (ring.size() == 400) cudaFree(ring.front()), ring.pop_front();
    ring.push_back(try_allocating(kMiB));
}

NAMED static void push_from(int depth, std::deque<void*>& ring) {
    depth == 0 ? push(ring) : push_from(depth - 1, ring);
    asm volatile("nop");
}

// A bounded buffer is filled under many stacks, and replaced under one while others crowd the table.
SCENARIO(replaces_amid_many_stacks) {
    std::deque<void*> ring;
    for (int item = 0; item < 400; ++item) push_from(item % 100, ring);
    unsigned path = 1 << 15;
    while (path < (1 << 15) + 16'000) descend(path++);
    for (int item = 0; item < 400; ++item) {
        push(ring);
        for (int other = 0; other < 40; ++other) descend(path++);
        usleep(1000);
    }
}

NAMED static cudaGraphExec_t capture_step(cudaStream_t stream, CUfunction kernel) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    EXPECT(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    launch(kernel, stream);
    EXPECT(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    if (cudaGraphInstantiateWithFlags(&executable, graph, 0) != cudaSuccess) _exit(1);
    EXPECT(cudaGraphDestroy(graph) == cudaSuccess);
    return executable;
}

SCENARIO(makes_graphs) {
    const std::string_view fate = arguments[0];
    CUfunction kernel = some_kernel();
    cudaStream_t stream = nullptr;
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);
    std::vector<cudaGraphExec_t> kept;
    for (int step = 0; step < 400; ++step) {
        usleep(1000);
        kept.push_back(capture_step(stream, kernel));
        if (fate == "kept") EXPECT(try_allocating(kMiB) != nullptr);
        if (fate != "kept") EXPECT(cudaGraphLaunch(kept.back(), stream) == cudaSuccess);
        for (int replay = 0; fate == "cached" && replay < 3; ++replay)
            EXPECT(cudaGraphLaunch(kept[size_t(step / 2)], stream) == cudaSuccess);
        if (fate == "destroyed") EXPECT(cudaGraphExecDestroy(kept.back()) == cudaSuccess);
    }
    if (fate != "kept") return;
    for (cudaGraphExec_t graph : kept) EXPECT(cudaGraphLaunch(graph, stream) == cudaSuccess);
}
