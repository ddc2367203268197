// Jobs of several ranks on the simulated NCCL. With RANK and WORLD_SIZE, or Open MPI's or Slurm's variables,
// a process is one rank; otherwise it forks as many as its first argument says. Rank 2 is the odd one.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/file.h>

#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"
#include "tests/simulated/nccl/nccl.h"

constexpr int kOdd = 2;

struct Rank {
    int number = 0;
    int size = 0;
    ncclComm_t world = nullptr;
    cudaStream_t stream = nullptr;

    bool is_odd() const { return number == kOdd; }
};

static ncclUniqueId id_for(const char* purpose) {
    const char* attempt = getenv("TORCHELASTIC_RESTART_COUNT");
    ncclUniqueId id{};
    snprintf(id.internal, sizeof id.internal, "%s-%s-%s", getenv("JOB"), attempt ? attempt : "0", purpose);
    return id;
}

NAMED static void connect(Rank& rank) {
    EXPECT(cudaStreamCreate(&rank.stream) == cudaSuccess);
    EXPECT(ncclCommInitRank(&rank.world, rank.size, id_for("world"), rank.number) == ncclSuccess);
}

NAMED static void wait_for_device(const Rank& rank) {
    EXPECT(cudaStreamSynchronize(rank.stream) == cudaSuccess);
}

static void all_reduce(const Rank& rank, ncclComm_t comm, size_t count = 1024,
                       ncclDataType_t type = ncclFloat32) {
    EXPECT(ncclAllReduce(nullptr, nullptr, count, type, ncclSum, comm, rank.stream) == ncclSuccess);
}

NAMED static void average_gradients(const Rank& rank) {
    all_reduce(rank, rank.world);
    wait_for_device(rank);
}

static void train(Rank& rank, int steps = 5) {
    if (rank.world == nullptr) connect(rank);
    for (int step = 0; step < steps; ++step) average_gradients(rank);
}

NAMED static void wait_for_a_batch() { sleep_for_ever(); }

template <class Body>
static void on_each_rank(Body body) {
    setenv("JOB", std::to_string(getpid()).c_str(), 0);
    for (const auto& [number, size] : {std::pair("RANK", "WORLD_SIZE"),
                                       {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                       {"SLURM_PROCID", "SLURM_NTASKS"}}) {
        if (getenv(number) == nullptr) continue;
        Rank rank{atoi(getenv(number)), atoi(getenv(size))};
        return body(rank);
    }
    Rank rank{0, int(number_argument())};
    for (; rank.number < rank.size; ++rank.number) in_child([&] { body(rank); });
    while (wait(nullptr) > 0) {
    }
}

// The others go on to the sixth step.
template <class Body>
static void odd_rank_does(Body body) {
    on_each_rank([&](Rank& rank) {
        train(rank);
        rank.is_odd() ? body(rank) : train(rank);
    });
}

SCENARIO(skips) {
    odd_rank_does([](Rank&) { wait_for_a_batch(); });
}

SCENARIO(sleeps_for_milliseconds) {
    odd_rank_does([](Rank&) {
        for (;;) usleep(1000 * number_argument(1));
    });
}

SCENARIO(sleeps_once_for_milliseconds) {
    odd_rank_does([](Rank& rank) {
        usleep(1000 * number_argument(1));
        train(rank);
    });
}

SCENARIO(awaits_a_child_that_sleeps) {
    odd_rank_does([](Rank& rank) {
        waitpid(in_child([] { usleep(1000 * number_argument(1)); }), nullptr, 0);
        train(rank);
    });
}

NAMED static void beat() {
    FILE* log = std::fopen("/dev/null", "w");
    for (long beats = 0;; ++beats) {
        std::fprintf(log, "alive %ld\n", beats);
        std::fflush(log);
        usleep(100'000);
    }
}

SCENARIO(sleeps_once_beside_a_heartbeat) {
    odd_rank_does([](Rank& rank) {
        std::thread(beat).detach();
        usleep(1000 * number_argument(1));
        train(rank);
    });
}

SCENARIO(skips_beside_a_heartbeat) {
    odd_rank_does([](Rank&) {
        std::thread(beat).detach();
        std::thread(wait_for_a_batch).join();
    });
}

SCENARIO(skips_after_many_steps) {
    on_each_rank([](Rank& rank) {
        train(rank, int(number_argument(1)));
        rank.is_odd() ? wait_for_a_batch() : train(rank);
    });
}

SCENARIO(skips_after_an_abort) {
    on_each_rank([](Rank& rank) {
        train(rank);
        if (rank.number != 1) all_reduce(rank, rank.world);
        usleep(1'200'000);
        ncclCommAbort(rank.world);
        EXPECT(cudaStreamCreate(&rank.stream) == cudaSuccess);
        EXPECT(ncclCommInitRank(&rank.world, rank.size, id_for("again"), rank.number) == ncclSuccess);
        train(rank);
        rank.is_odd() ? wait_for_a_batch() : train(rank);
    });
}

// Rank 1 misses a subgroup's operation. The others give that up, and all go on in the world.
SCENARIO(skips_after_a_subgroup_timed_out) {
    on_each_rank([](Rank& rank) {
        train(rank);
        Rank side = rank;
        EXPECT(cudaStreamCreate(&side.stream) == cudaSuccess);
        EXPECT(ncclCommSplit(rank.world, 0, rank.number, &side.world, nullptr) == ncclSuccess);
        if (rank.number != 1) all_reduce(side, side.world);
        usleep(1'200'000);
        ncclCommAbort(side.world);
        train(rank, 40);
        rank.is_odd() ? wait_for_a_batch() : train(rank);
    });
}

// The shrunk communicator is made before the old one is aborted.
SCENARIO(skips_after_a_rank_was_left_out) {
    on_each_rank([](Rank& rank) {
        train(rank);
        int leaver = 0;
        if (rank.number == leaver) return;
        const Rank old = rank;
        all_reduce(old, old.world);
        usleep(1'200'000);
        EXPECT(cudaStreamCreate(&rank.stream) == cudaSuccess);
        EXPECT(ncclCommShrink(old.world, &leaver, 1, &rank.world, nullptr, 0) == ncclSuccess);
        ncclCommAbort(old.world);
        train(rank, 40);
        rank.is_odd() ? wait_for_a_batch() : train(rank);
    });
}

// Ranks 0 and 1 give up, and save what they have within their own pair.
SCENARIO(skips_and_a_pair_saves) {
    on_each_rank([](Rank& rank) {
        train(rank);
        Rank pair = rank;
        EXPECT(cudaStreamCreate(&pair.stream) == cudaSuccess);
        EXPECT(ncclCommSplit(rank.world, rank.number / 2, 0, &pair.world, nullptr) == ncclSuccess);
        if (rank.number >= 2) wait_for_a_batch();
        all_reduce(rank, rank.world);
        usleep(1'200'000);
        ncclCommAbort(rank.world);
        train(pair, 40);
        abort();
    });
}

SCENARIO(skips_after_many_communicators) {
    on_each_rank([](Rank& rank) {
        train(rank);
        for (long i = 0; i < number_argument(1) + 50 * rank.number; ++i) {
            ncclComm_t alone = nullptr;
            const std::string name = std::to_string(rank.number) + "-" + std::to_string(i);
            EXPECT(ncclCommInitRank(&alone, 1, id_for(name.c_str()), 0) == ncclSuccess);
            ncclCommDestroy(alone);
            if (i >= 200) continue;
            ncclComm_t side = nullptr;
            EXPECT(ncclCommSplit(rank.world, 0, rank.number, &side, nullptr) == ncclSuccess);
            ncclCommDestroy(side);
        }
        EXPECT(ncclCommSplit(rank.world, 0, rank.number, &rank.world, nullptr) == ncclSuccess);
        train(rank);
        rank.is_odd() ? wait_for_a_batch() : train(rank);
    });
}

NAMED static void leave_early(ncclComm_t subgroup) { ncclCommDestroy(subgroup); }

SCENARIO(destroys_a_subgroup_unused) {
    on_each_rank([](Rank& rank) {
        train(rank);
        Rank side = rank;
        EXPECT(ncclCommSplit(rank.world, 0, rank.number, &side.world, nullptr) == ncclSuccess);
        rank.is_odd() ? leave_early(side.world) : average_gradients(side);
        train(rank);
    });
}

SCENARIO(skips_in_the_second_attempt) {
    odd_rank_does([](Rank&) {
        if (getenv("TORCHELASTIC_RESTART_COUNT") == std::string("0")) _exit(3);
        wait_for_a_batch();
    });
}

SCENARIO(runs_out_of_data) {
    odd_rank_does([](Rank& rank) { ncclCommDestroy(rank.world); });
}

SCENARIO(dies) {
    odd_rank_does([](Rank&) { raise(SIGKILL); });
}

SCENARIO(never_initializes) {
    on_each_rank([](Rank& rank) { rank.is_odd() ? wait_for_a_batch() : train(rank); });
}

SCENARIO(never_initializes_in_the_background) {
    on_each_rank([](Rank& rank) {
        if (rank.is_odd()) wait_for_a_batch();
        ncclConfig_t config;
        config.blocking = 0;
        ncclResult_t status =
            ncclCommInitRankConfig(&rank.world, rank.size, id_for("world"), rank.number, &config);
        while (status == ncclInProgress && usleep(10'000) == 0) ncclCommGetAsyncError(rank.world, &status);
    });
}

SCENARIO(leaves_a_group_open) {
    odd_rank_does([](Rank& rank) {
        ncclGroupStart();
        average_gradients(rank);
        wait_for_a_batch();
    });
}

static Mutex index_lock, cache_lock;

NAMED static void take_both(Mutex& first, Mutex& second, Barrier& barrier) {
    first.lock();
    barrier.wait();
    second.lock();
}

SCENARIO(deadlocks_locally) {
    odd_rank_does([](Rank&) {
        Barrier barrier;
        std::thread([&] { take_both(index_lock, cache_lock, barrier); }).detach();
        take_both(cache_lock, index_lock, barrier);
    });
}

NAMED static void next_batch(int descriptor) {
    char batch = 0;
    EXPECT(read(descriptor, &batch, 1) == 1);
}

SCENARIO(loses_its_worker) {
    odd_rank_does([](Rank&) {
        int batches[2];
        EXPECT(pipe(batches) == 0);
        status_of(in_child([] { raise(SIGKILL); }));
        next_batch(batches[0]);
    });
}

NAMED static void gather_metrics(const Rank& rank) {
    EXPECT(ncclAllGather(nullptr, nullptr, 1024, ncclFloat32, rank.world, rank.stream) == ncclSuccess);
}

NAMED static void reduce_something_else(const Rank& rank, size_t count, ncclDataType_t type) {
    all_reduce(rank, rank.world, count, type);
}

SCENARIO(other_operation) {
    odd_rank_does([](Rank& rank) { gather_metrics(rank), wait_for_device(rank); });
}

SCENARIO(other_count) {
    odd_rank_does([](Rank& rank) { reduce_something_else(rank, 1000, ncclFloat32), wait_for_device(rank); });
}

SCENARIO(other_type) {
    odd_rank_does([](Rank& rank) { reduce_something_else(rank, 1024, ncclBfloat16), wait_for_device(rank); });
}

NAMED static void reduce_activations(const Rank& rank, ncclComm_t comm) { all_reduce(rank, comm); }
NAMED static void reduce_loss(const Rank& rank) { all_reduce(rank, rank.world); }

// The second argument says whether the host waits between the two.
SCENARIO(opposite_orders) {
    on_each_rank([](Rank& rank) {
        train(rank);
        ncclComm_t second = nullptr;
        EXPECT(ncclCommSplit(rank.world, 0, rank.number, &second, nullptr) == ncclSuccess);
        for (const bool is_first : {true, false}) {
            is_first == rank.is_odd() ? reduce_activations(rank, second) : reduce_loss(rank);
            if (number_argument(1) != 0 || !is_first) wait_for_device(rank);
        }
    });
}

// Rank 0 waits for rank 2 in their half, and so keeps the others waiting in the world.
SCENARIO(skips_in_a_split) {
    on_each_rank([](Rank& rank) {
        train(rank);
        ncclComm_t half = nullptr;
        EXPECT(ncclCommSplit(rank.world, rank.number % 2, -rank.number, &half, nullptr) == ncclSuccess);
        if (rank.is_odd()) wait_for_a_batch();
        reduce_activations(rank, half);
        wait_for_device(rank);
        train(rank);
    });
}

// Rank 0 leaves, and the others go on without it. With a second argument of 1, rank 2 then skips.
SCENARIO(shrinks) {
    on_each_rank([](Rank& rank) {
        train(rank);
        int leaver = 0;
        if (rank.number == leaver) return;
        EXPECT(ncclCommShrink(rank.world, &leaver, 1, &rank.world, nullptr, 0) == ncclSuccess);
        train(rank, 2);
        rank.is_odd() && number_argument(1) == 1 ? wait_for_a_batch() : train(rank);
    });
}

NAMED static void send_forward(const Rank& rank) {
    EXPECT(ncclSend(nullptr, 64, ncclFloat16, (rank.number + 1) % rank.size, rank.world, rank.stream) == 0);
}

NAMED static void receive_from_behind(const Rank& rank) {
    const int peer = (rank.number + rank.size - 1) % rank.size;
    EXPECT(ncclRecv(nullptr, 64, ncclFloat16, peer, rank.world, rank.stream) == 0);
}

SCENARIO(pipeline_stage_stops) {
    on_each_rank([](Rank& rank) {
        connect(rank);
        if (rank.number != 0) receive_from_behind(rank), wait_for_device(rank);
        if (rank.is_odd()) wait_for_a_batch();
        if (rank.number != rank.size - 1) send_forward(rank), wait_for_device(rank);
        sleep_for_ever();
    });
}

NAMED static void write_checkpoint() {
    say_ready();
    for (volatile uint64_t sum = 1;;) sum = sum * 6364136223846793005 + 1;
}

// Rank 1 has issued what rank 0 waits for, but behind a receive of its own. With a second argument of 1,
// rank 2 is stuck rather than slow.
SCENARIO(pipeline_backs_up) {
    on_each_rank([](Rank& rank) {
        train(rank);
        if (rank.number == 3) return;
        if (rank.is_odd()) number_argument(1) == 1 ? wait_for_a_batch() : write_checkpoint();
        EXPECT(ncclRecv(nullptr, 64, ncclFloat16, rank.number + 1, rank.world, rank.stream) == 0);
        if (rank.number == 1) EXPECT(ncclSend(nullptr, 64, ncclFloat16, 0, rank.world, rank.stream) == 0);
        wait_for_device(rank);
    });
}

SCENARIO(sends_unasked) {
    odd_rank_does([](Rank& rank) { send_forward(rank), train(rank); });
}

NAMED static void evaluate(const Rank& rank) { all_reduce(rank, rank.world); }

SCENARIO(makes_an_extra_call) {
    on_each_rank([](Rank& rank) {
        for (int epoch = 0; epoch < 2; ++epoch) {
            train(rank);
            if (rank.is_odd() && epoch == 0) evaluate(rank);
        }
    });
}

NAMED static bool fits_on_device() {
    void* activations = nullptr;
    return cudaMalloc(&activations, size_t{3} << 30) == cudaSuccess;
}

SCENARIO(skips_a_batch_that_does_not_fit) {
    odd_rank_does([](Rank& rank) {
        void* smaller = nullptr;
        EXPECT(!fits_on_device() && cudaMalloc(&smaller, 64) == cudaSuccess);
        train(rank, 4);
    });
}

SCENARIO(others_poll) {
    on_each_rank([](Rank& rank) {
        train(rank);
        if (rank.is_odd()) wait_for_a_batch();
        all_reduce(rank, rank.world);
        while (cudaStreamQuery(rank.stream) == cudaErrorNotReady) usleep(1000);
    });
}

// Ranks 1 and 2 are late, each for a pair in which the other waits under another number.
SCENARIO(pairs_are_created_slowly) {
    on_each_rank([](Rank& rank) {
        train(rank);
        if (rank.number == 1 || rank.number == 2) write_checkpoint();
        ncclCommInitRank(&rank.world, 2, id_for(rank.number < 2 ? "first" : "second"), rank.number % 2);
    });
}

SCENARIO(each_has_its_own_id) {
    on_each_rank([](Rank& rank) {
        ncclCommInitRank(&rank.world, rank.size, id_for(std::to_string(rank.number).c_str()), rank.number);
    });
}

SCENARIO(has_another_size) {
    on_each_rank([](Rank& rank) {
        ncclCommInitRank(&rank.world, rank.size + (rank.is_odd() ? 1 : 0),
                         id_for(rank.is_odd() ? "odd" : "world"), rank.number);
    });
}

SCENARIO(all_send_first) {
    on_each_rank([](Rank& rank) {
        connect(rank);
        send_forward(rank);
        receive_from_behind(rank);
        wait_for_device(rank);
    });
}

SCENARIO(thread_skips) {
    ncclComm_t comms[4];
    EXPECT(ncclCommInitAll(comms, 4, nullptr) == ncclSuccess);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (int device = 0; device < 4; ++device) {
        threads.emplace_back([&comms, device] {
            Rank rank{device, 4, comms[device]};
            EXPECT(cudaSetDevice(device) == cudaSuccess && cudaStreamCreate(&rank.stream) == cudaSuccess);
            train(rank);
            rank.is_odd() ? wait_for_a_batch() : train(rank);
        });
    }
    for (std::thread& thread : threads) thread.join();
}

NAMED static void enqueue_steps(int device, ncclComm_t comm, Barrier& step_is_queued) {
    EXPECT(cudaSetDevice(device) == cudaSuccess);
    for (int step = 0;; ++step) {
        if (step < 5 || device != kOdd) all_reduce({}, comm);
        step_is_queued.wait();
        step_is_queued.wait();
    }
}

SCENARIO(thread_skips_while_another_synchronizes) {
    ncclComm_t comms[4];
    Barrier barrier(5);
    EXPECT(ncclCommInitAll(comms, 4, nullptr) == ncclSuccess);
    for (int device = 0; device < 4; ++device)
        std::thread(enqueue_steps, device, comms[device], std::ref(barrier)).detach();
    for (;;) {
        barrier.wait();
        EXPECT(cudaSetDevice(0) == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
        barrier.wait();
    }
}

SCENARIO(one_thread_skips_a_device) {
    ncclComm_t comms[4];
    EXPECT(ncclCommInitAll(comms, 4, nullptr) == ncclSuccess);
    for (int step = 0;; ++step) {
        ncclGroupStart();
        for (int device = 0; device < 4; ++device) {
            if (step < 5 || device != kOdd) all_reduce({}, comms[device]);
        }
        ncclGroupEnd();
        EXPECT(cudaSetDevice(0) == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
    }
}

// As PyTorch's watchdog does.
SCENARIO(others_time_out) {
    on_each_rank([](Rank& rank) {
        train(rank);
        if (rank.is_odd()) sleep(4), raise(SIGTERM);
        std::thread([&] { sleep(2), ncclCommAbort(rank.world), abort(); }).detach();
        train(rank);
    });
}

// Ranks that do not use NCCL are compared by the names on their stacks.
extern "C" NAMED void MPI_Recv(int peer) {
    eventfd_t message = 0;
    EXPECT(eventfd_read(peer, &message) == 0);
}

NAMED static void exchange_halos(int peer) { MPI_Recv(peer); }

// On a descriptor that nothing in the job could write to, as a network's is.
SCENARIO(all_receive_first) {
    on_each_rank([](Rank&) { exchange_halos(eventfd(0, 0)); });
}

NAMED static void await_gradients(int peer) { MPI_Recv(peer); }

SCENARIO(all_receive_first_in_two_places) {
    on_each_rank(
        [](Rank& rank) { (rank.number % 2 == 0 ? exchange_halos : await_gradients)(eventfd(0, 0)); });
}

// The first to get the lock takes it along.
static void exchange_under(auto lock) {
    on_each_rank([&](Rank&) {
        lock();
        exchange_halos(eventfd(0, 0));
    });
}

SCENARIO(exchanges_under_a_mutex) {
    Mutex& mutex = *new (&in_shared_memory<Mutex>()) Mutex(PTHREAD_MUTEX_DEFAULT, PTHREAD_PROCESS_SHARED);
    exchange_under([&] { mutex.lock(); });
}

SCENARIO(exchanges_under_a_file_lock) {
    exchange_under([] { flock(open("cache.lock", O_CREAT | O_RDWR, 0600), LOCK_EX); });
}

SCENARIO(checkpoints) {
    odd_rank_does([](Rank&) { write_checkpoint(); });
}

SCENARIO(trains_for_ever) {
    on_each_rank([](Rank& rank) {
        train(rank);
        if (rank.is_odd()) say_ready();
        for (;;) train(rank);
    });
}

SCENARIO(straggles) {
    on_each_rank([](Rank& rank) {
        for (int step = 0; step < 40; ++step) {
            if (rank.is_odd()) usleep(50'000);
            train(rank, 1);
        }
    });
}

// Everything that is legal and could be mistaken for a fault.
SCENARIO(healthy) {
    on_each_rank([](Rank& rank) {
        train(rank, 600);
        if (rank.is_odd()) {
            EXPECT(ncclBroadcast(nullptr, nullptr, 1, ncclInt8, rank.size, rank.world, rank.stream) != 0);
        }
        ncclComm_t most = nullptr;
        EXPECT(ncclCommSplit(rank.world, rank.is_odd() ? -1 : 0, 0, &most, nullptr) == ncclSuccess);
        ncclGroupStart();
        send_forward(rank);
        ncclGroupStart();
        receive_from_behind(rank);
        ncclGroupEnd();
        ncclGroupEnd();
        if (most != nullptr) reduce_activations(rank, most);
        wait_for_device(rank);
        cudaGraph_t graph = nullptr;
        EXPECT(cudaStreamBeginCapture(rank.stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
        reduce_loss(rank);
        EXPECT(cudaStreamEndCapture(rank.stream, &graph) == cudaSuccess);
        train(rank);
        if (most != nullptr) ncclCommDestroy(most);
        ncclCommDestroy(rank.world);
    });
}
