// Device memory that grows in other ways than by one line in every step.
#include <cmath>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "tests/scenarios/cuda_parts.h"
#include "tests/scenarios/openmp.h"

// NOLINTNEXTLINE(misc-no-recursion): each depth has a stack of its own
NAMED static bool keep_state(int depth) {
    return depth == 0 ? try_allocating(kMiB) != nullptr : keep_state(depth - 1);
}

// Until the given step, or until memory runs out.
SCENARIO(leaks_through_many_stacks) {
    CUfunction kernel = some_kernel();
    load_model(8 * kMiB);
    for (int step = 0; step < number_argument(); ++step) {
        if (!keep_state(step % 40) || !run_forward(16 * kMiB)) _exit(1);
        work(kernel, 1);
        usleep(3000);
    }
}

NAMED static void convert_weights(CUfunction kernel) { launch(kernel); }

SCENARIO(loads_through_many_stacks) {
    CUfunction kernel = some_kernel();
    for (int layer = 0; layer < 300; ++layer) {
        EXPECT(keep_state(layer % 40) && usleep(1000) == 0);
        convert_weights(kernel);
    }
    work(kernel, 100);
}

static void train(CUfunction kernel, int steps) {
    for (int step = 0; step < steps; ++step) {
        if (!run_forward(4 * kMiB)) _exit(1);
        work(kernel, 1);
    }
}

NAMED static void keep_copy(size_t bytes) {
    if (try_allocating(bytes) == nullptr) _exit(1);
}

SCENARIO(leaks_in_an_earlier_phase) {
    CUfunction kernel = some_kernel();
    load_model(8 * kMiB);
    for (int step = 0; step < 300; ++step) {
        keep_copy(kMiB);
        train(kernel, 1);
        usleep(1000);
    }
    for (int step = 0; step < 500; ++step) train(kernel, 1), usleep(1000);
    _exit(run_forward(500 * kMiB) ? 0 : 1);
}

SCENARIO(keeps_a_copy_in_each_epoch) {
    CUfunction kernel = some_kernel();
    load_model(12 * kMiB);
    for (;;) {
        train(kernel, 150);
        keep_copy(120 * kMiB);
    }
}

NAMED static void enlarge_buffer(void*& buffer, size_t bytes) {
    void* larger = try_allocating(bytes);
    if (larger == nullptr) _exit(1);
    cudaFree(buffer);
    buffer = larger;
}

SCENARIO(doubles_a_buffer) {
    CUfunction kernel = some_kernel();
    load_model(12 * kMiB);
    void* buffer = nullptr;
    for (int size = 4;; size *= 2) {
        enlarge_buffer(buffer, size * kMiB);
        train(kernel, 8 * size);
    }
}

SCENARIO(leaks_in_every_step) {
    CUfunction kernel = some_kernel();
    for (;;) {
        keep_copy(kMiB);
        train(kernel, 1);
    }
}

SCENARIO(leaks_in_ever_longer_steps) {
    CUfunction kernel = some_kernel();
    for (int step = 0; step < 200; ++step) {
        keep_copy(kMiB);
        train(kernel, 1);
        usleep(step < 150 ? 1000 : step < 175 ? 12'000 : 24'000);
    }
}

SCENARIO(caches_a_workspace_for_each_shape) {
    CUfunction kernel = some_kernel();
    std::mt19937 random(1);  // NOLINT(cert-msc*): the same shapes in every run
    std::normal_distribution lengths(0.0, 25.0);
    std::set<long> shapes;
    for (int step = 0; step < 1500; ++step) {
        if (shapes.insert(std::lround(lengths(random))).second) keep_copy(kMiB);
        train(kernel, 1);
        usleep(500);
    }
}

// The argument is the job's exit status.
SCENARIO(probes_in_a_child) {
    status_of(in_child([] { keep_copy(2000 * kMiB); }));
    train(some_kernel(), 50);
    _exit(int(number_argument()));
}

SCENARIO(falls_back_to_the_host) {
    EXPECT(!run_forward(2000 * kMiB));
    usleep(2'500'000);
}

SCENARIO(survives_refusals_but_for_the_last) {
    CUfunction kernel = some_kernel();
    load_model(8 * kMiB);
    for (int step = 0; step < 20; ++step) {
        EXPECT(!run_forward(900 * kMiB));
        launch(kernel);
    }
    std::thread(run_forward, 900 * kMiB).join();
    raise(SIGKILL);
}

NAMED static void copy_from_nowhere() {
    if (cudaMemcpy(nullptr, nullptr, 64, cudaMemcpyDeviceToDevice) != cudaSuccess) _exit(1);
}

SCENARIO(fails_long_after_a_helper) {
    CUfunction kernel = some_kernel();
    status_of(in_child([] { try_allocating(kMiB); }));
    for (int step = 0; step < 110; ++step) {
        train(kernel, 1);
        usleep(100'000);
    }
    copy_from_nowhere();
}

NAMED static void make_stream(void* /*shared*/) {
    cudaStream_t stream = nullptr;
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);
}

SCENARIO(leaks_in_a_parallel_region) {
    for (int step = 0; step < 200; ++step) in_parallel(make_stream), usleep(2000);
}
