// Jobs that fail on the simulated device.
#include <cublas_v2.h>

#include <thread>
#include <vector>

#include "tests/scenarios/cuda_parts.h"

// Unwinding frees the evidence before the program ends.
SCENARIO(leak_then_clean_up) {
    load_model(16 * kMiB);
    std::vector<void*> history;
    while (run_forward(64 * kMiB)) keep_loss(history);
    std::printf("%zu\n", history.size() * 8 * kMiB);
    for (void* loss : history) cudaFree(loss);
    std::exit(1);
}

SCENARIO(model_too_large) {
    load_model(16 * kMiB);
    for (size_t batch = 8 * kMiB; run_forward(batch);) batch += 8 * kMiB;
    _exit(1);
}

NAMED static bool keep_activations() { return try_allocating(300 * kMiB) != nullptr; }

SCENARIO(batch_too_large) {
    load_model(4 * kMiB);
    while (keep_activations()) {
    }
    _exit(1);
}

SCENARIO(wrong_size_after_the_model) {
    load_model(4 * kMiB);
    _exit(run_forward(5000 * kMiB) ? 0 : 1);
}

SCENARIO(one_request) { _exit(run_forward(number_argument() * kMiB) ? 0 : 1); }

SCENARIO(retried_after_emptying_a_cache) {
    void* cache = try_allocating(800 * kMiB);
    EXPECT(!run_forward(400 * kMiB) && cudaFree(cache) == cudaSuccess && run_forward(400 * kMiB));
}

NAMED static bool make_handle() {
    cublasHandle_t handle = nullptr;
    return cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS;
}

SCENARIO(probes_for_the_largest_batch) {
    for (size_t bytes = kMiB; run_forward(bytes);) bytes *= 2;
    _exit(int(number_argument()));
}

SCENARIO(no_room_for_a_handle) {
    std::vector<void*> history;
    do {
        keep_loss(history);
    } while (history.back() != nullptr);
    while (make_handle()) {
    }
    _exit(1);
}

NAMED static void hog() { EXPECT(try_allocating(900 * kMiB) != nullptr); }

// Both call their card device 0.
SCENARIO(two_processes) {
    auto& barrier = in_shared_memory<Barrier>();
    const pid_t other = in_child([&] {
        setenv("CUDA_VISIBLE_DEVICES", arguments[0], 1);
        hog();
        barrier.wait();
        barrier.wait();
    });
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    barrier.wait();
    load_model(2 * kMiB);
    EXPECT(!run_forward(1000 * kMiB));
    barrier.wait();
    status_of(other);
    _exit(1);
}

NAMED static void start_worker(void (*body)()) { status_of(in_child(body)); }

SCENARIO(used_after_fork) {
    probe_gpu();
    start_worker([] { _exit(run_forward(kMiB) ? 0 : 1); });
}

SCENARIO(worker_passes_the_error_on) {
    probe_gpu();
    start_worker([] { EXPECT(!run_forward(kMiB)); });
    _exit(int(number_argument()));
}

SCENARIO(forked_before_use) {
    start_worker([] { EXPECT(run_forward(kMiB)); });
    probe_gpu();
    start_worker([] {});
}

SCENARIO(ranks) {
    for (int rank = 0; rank < 4; ++rank) {
        in_child([&] {
            if (number_argument() != 0) probe_gpu();
            EXPECT(cudaSetDevice(rank) == cudaSuccess && run_forward(64 * kMiB));
        });
    }
    while (wait(nullptr) > 0) {
    }
}

NAMED static void warm_up(CUfunction kernel) { launch(kernel); }
NAMED static void gather_rows(CUfunction kernel) { launch(kernel); }
NAMED static void after_the_fault(CUfunction kernel) { launch(kernel); }
NAMED static bool read_loss() { return cudaStreamSynchronize(nullptr) == cudaSuccess; }

SCENARIO(faulting_kernel) {
    CUfunction kernel = some_kernel();
    warm_up(kernel);
    EXPECT(cudaDeviceSynchronize() == cudaSuccess);
    gather_rows(kernel);
    EXPECT(!read_loss());
    for (int i = 0; i < 10'000; ++i) after_the_fault(kernel);
    _exit(1);
}

// The second copy is to fail.
SCENARIO(copies_to_the_host) {
    CUfunction kernel = some_kernel();
    void* loss = try_allocating(1);
    char value = 0;
    warm_up(kernel);
    EXPECT(cudaMemcpy(&value, loss, 1, cudaMemcpyDeviceToHost) == cudaSuccess);
    gather_rows(kernel);
    if (cudaMemcpy(&value, loss, 1, cudaMemcpyDeviceToHost) != cudaSuccess) std::abort();
}

SCENARIO(does_without_a_workspace) {
    CUfunction kernel = some_kernel();
    load_model(4 * kMiB);
    for (int step = 0; step < 50; ++step) {
        EXPECT(!run_forward(900 * kMiB));
        work(kernel, 1);
    }
}

SCENARIO(fails_beside_a_thread_that_works) {
    CUfunction kernel = some_kernel();
    for (int step = 0; step < 50; ++step) {
        EXPECT(!run_forward(2000 * kMiB));
        std::thread([&] { probe_gpu(), work(kernel, 1); }).join();
    }
}

SCENARIO(takes_all_there_is_and_clears_it) {
    void* first = try_allocating(4 * kMiB);
    while (try_allocating(4 * kMiB) != nullptr) {
    }
    for (int step = 0; step < 100; ++step) {
        EXPECT(cudaMemset(first, 0, 64) == cudaSuccess);
        usleep(10'000);
    }
}

SCENARIO(takes_all_there_is) {
    CUfunction kernel = some_kernel();
    while (try_allocating(4 * kMiB) != nullptr) {
    }
    work(kernel, 100);
}

SCENARIO(finds_a_size_and_fails_otherwise) {
    CUfunction kernel = some_kernel();
    for (size_t bytes = 4000 * kMiB; !run_forward(bytes);) bytes /= 2;
    work(kernel, 100);
    _exit(3);
}

SCENARIO(leaks_and_ignores_the_failures) {
    CUfunction kernel = some_kernel();
    std::vector<void*> history;
    for (int step = 0; step < 200; ++step) {
        keep_loss(history);
        work(kernel, 20);
    }
}

SCENARIO(loads_many_layers_and_runs_briefly) {
    CUfunction kernel = some_kernel();
    for (int layer = 0; layer < 300; ++layer) EXPECT(try_allocating(kMiB) != nullptr && usleep(100) == 0);
    work(kernel, 100);
}

// Paced so that no one delay shapes it.
SCENARIO(leaks_and_then_writes_results) {
    CUfunction kernel = some_kernel();
    std::vector<void*> history;
    for (int step = 0; step < 120; ++step) {
        keep_loss(history);
        work(kernel, 1);
        usleep(8000);
    }
    for (int part = 0; part < 200; ++part) EXPECT(run_forward(kMiB));
}

// More launches follow each allocation than the trace keeps.
SCENARIO(leaks_in_each_long_epoch) {
    CUfunction kernel = some_kernel();
    std::vector<void*> history;
    for (int epoch = 0; epoch < 40; ++epoch) {
        keep_loss(history);
        work(kernel, 1100);
        usleep(25'000);
    }
}

SCENARIO(saves_a_checkpoint_and_gives_up) {
    CUfunction kernel = some_kernel();
    EXPECT(!run_forward(2000 * kMiB) && try_allocating(kMiB) != nullptr);
    work(kernel, 100);
    _exit(1);
}

SCENARIO(one_long_sample) {
    load_model(8 * kMiB);
    for (int step = 0; run_forward((step < 20 ? 10 : 800) * kMiB);) ++step;
    _exit(1);
}

NAMED static CUcontext open_decoder() {
    CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
    EXPECT(cuCtxCreate(&context, nullptr, 0, 0) == CUDA_SUCCESS);
#else
    EXPECT(cuCtxCreate(&context, 0, 0) == CUDA_SUCCESS);
#endif
    return context;
}

SCENARIO(leaks_contexts) {
    load_model(2 * kMiB);
    do {
        open_decoder();
    } while (run_forward(60 * kMiB));
    _exit(1);
}

NAMED static void prefetch(CUfunction kernel, CUstream stream) { launch(kernel, stream); }
NAMED static void run_layer(CUfunction kernel) { launch(kernel); }

// The third synchronize is to fail, or to hang.
SCENARIO(runs_far_ahead) {
    CUfunction kernel = some_kernel();
    cudaStream_t side = nullptr;
    EXPECT(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
    warm_up(kernel);
    EXPECT(read_loss());
    gather_rows(kernel);
    prefetch(kernel, side);
    EXPECT(cudaStreamSynchronize(side) == cudaSuccess);
    for (int i = 0; i < 1000; ++i) run_layer(kernel);
    EXPECT(!read_loss());
    _exit(1);
}

// The second synchronize of a stream is to fail.
SCENARIO(others_synchronize) {
    CUfunction kernel = some_kernel();
    cudaStream_t stream = nullptr;
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);
    prefetch(kernel, stream);
    EXPECT(cudaStreamDestroy(stream) == cudaSuccess && cudaStreamCreate(&stream) == cudaSuccess);
    EXPECT(cudaStreamSynchronize(stream) == cudaSuccess);
    gather_rows(kernel);
    CUcontext other = open_decoder();
    EXPECT(cuCtxSynchronize() == CUDA_SUCCESS && cuCtxPopCurrent(&other) == CUDA_SUCCESS && !read_loss());
    _exit(1);
}

NAMED static void wait_for_stream(cudaStream_t stream) { cudaStreamSynchronize(stream); }

SCENARIO(stuck_in_synchronize) {
    cudaStream_t stream = nullptr;
    EXPECT(cudaSetDevice(1) == cudaSuccess && cudaStreamCreate(&stream) == cudaSuccess);
    wait_for_stream(stream);
}

SCENARIO(polls_a_busy_stream) {
    CUfunction kernel = some_kernel();
    static uint32_t never = 0;
    gather_rows(kernel);
    EXPECT(cuStreamWaitValue32(nullptr, CUdeviceptr(&never), 1, CU_STREAM_WAIT_VALUE_GEQ) == CUDA_SUCCESS);
    while (cudaStreamQuery(nullptr) == cudaErrorNotReady) usleep(5000);
}

NAMED static void report_memory() {
    FILE* log = std::fopen("/dev/null", "w");
    for (;;) {
        size_t free = 0, total = 0;
        cudaMemGetInfo(&free, &total);
        std::fprintf(log, "%zu of %zu\n", free, total);
        std::fflush(log);
        usleep(100'000);
    }
}

SCENARIO(polls_beside_a_heartbeat) {
    std::thread(report_memory).detach();
    polls_a_busy_stream();
}

// The synchronize is to fail.
SCENARIO(queries_and_goes_on) {
    CUfunction kernel = some_kernel();
    warm_up(kernel);
    while (cudaStreamQuery(nullptr) == cudaErrorNotReady) usleep(1000);
    gather_rows(kernel);
    EXPECT(!read_loss());
    _exit(1);
}

static cudaEvent_t recorded_event(cudaStream_t stream = nullptr) {
    cudaEvent_t event = nullptr;
    EXPECT(cudaEventCreate(&event) == cudaSuccess && cudaEventRecord(event, stream) == cudaSuccess);
    return event;
}

SCENARIO(awaits_an_event) {
    CUfunction kernel = some_kernel();
    cudaStream_t side = nullptr;
    EXPECT(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
    prefetch(kernel, side);
    cudaEvent_t older = recorded_event();
    warm_up(kernel);
    cudaEvent_t event = recorded_event();
    gather_rows(kernel);
    if (number_argument() == 0) EXPECT(cudaEventSynchronize(event) == cudaSuccess);
    while (number_argument() == 1 && cudaEventQuery(event) == cudaErrorNotReady) usleep(1000);
    EXPECT(cudaEventSynchronize(older) == cudaSuccess && !read_loss());
    _exit(1);
}

SCENARIO(awaits_an_event_that_is_new) {
    warm_up(some_kernel());
    cudaEvent_t event = recorded_event();
    EXPECT(cudaEventDestroy(event) == cudaSuccess && cudaEventCreate(&event) == cudaSuccess);
    EXPECT(cudaEventSynchronize(event) == cudaSuccess && !read_loss());
    _exit(1);
}

// cuDNN's header may not be there.
extern "C" int cudnnCreate(void**);
extern "C" int cudnnDestroy(void*);
extern "C" int cublasLtCreate(void**);

SCENARIO(other_calls) {
    void* handles[3] = {};
    EXPECT(cudnnCreate(&handles[0]) == 0 && cudnnCreate(&handles[1]) == 0 && cudnnDestroy(handles[0]) == 0);
    EXPECT(cublasLtCreate(&handles[2]) == 0);
    launch(some_kernel());
    cudaEvent_t event = nullptr;
    char host[8] = {};
    static bool was_called;
    EXPECT(cudaEventCreate(&event) == cudaSuccess && cudaEventSynchronize(event) == cudaSuccess);
    EXPECT(cudaMemcpy(try_allocating(8), host, 8, cudaMemcpyHostToDevice) == cudaSuccess);
    EXPECT(cuLaunchHostFunc(
               nullptr, [](void*) { was_called = true; }, nullptr) == CUDA_SUCCESS);
    EXPECT(cudaDeviceSynchronize() == cudaSuccess && was_called && cudaDeviceReset() == cudaSuccess);
}
