// Programs that run into a limit of their own making, and programs that leak what limits count.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

namespace {

constexpr size_t kMiB = 1 << 20;
constexpr int kCannotRunHere = 77;

void* volatile sink;

void set_limit(int resource, rlim_t value) {
    const rlimit limit{value, value};
    EXPECT(setrlimit(__rlimit_resource(resource), &limit) == 0);
}

// RLIMIT_AS or RLIMIT_DATA, so much above what is in use.
void limit_memory(int resource, rlim_t room) {
    rlim_t pages[6] = {};
    std::ifstream statm("/proc/self/statm");
    for (rlim_t& field : pages) statm >> field;
    set_limit(resource, pages[resource == RLIMIT_AS ? 0 : 5] * 4096 + room);
}

void* filled(size_t bytes) {
    sink = std::memset(new char[bytes], 1, bytes);
    return sink;
}

NAMED void load_model() { filled(40 * kMiB); }
NAMED void load_batch(size_t bytes) { delete[] static_cast<char*>(filled(bytes)); }
NAMED void keep_large() { filled(kMiB); }
NAMED void keep_small() {
    for (int i = 0; i < 1024; ++i) filled(1024);
}
NAMED void keep_from_malloc() {
    for (int i = 0; i < 256; ++i) sink = std::memset(std::malloc(4096), 1, 4096);
}
NAMED void start_prefetcher() { std::thread(sleep_for_ever).detach(); }
NAMED void open_shard() { open("/dev/null", O_RDONLY); }
NAMED void start_helper() {
    if (fork() == 0) _exit(0);
}

NAMED void save_checkpoint() {
    std::thread([] {}).join();
}

NAMED void write_log() {
    int ends[2];
    if (pipe(ends) != 0) std::exit(1);
    close(ends[0]);
    close(ends[1]);
}

NAMED void run_evaluation() {
    const pid_t pid = fork();
    if (pid <= 0) _exit(pid == 0 ? 0 : 1);
    status_of(pid);
}

NAMED char* share_batch(size_t bytes, bool reserves = false, const char* name = "/batch") {
    const int file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    EXPECT(file >= 0 && ftruncate(file, off_t(bytes)) == 0);
    if (std::strcmp(name, "/batch") == 0) shm_unlink(name);
    if (reserves && posix_fallocate(file, 0, off_t(bytes)) != 0) std::exit(1);
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return static_cast<char*>(memory);
}

NAMED void collate(char* batch) { std::memset(batch, 1, kMiB); }

NAMED void map_page(int protection) {
    if (mmap(nullptr, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) std::exit(1);
}

void use_small_shm() {
    if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=8m") != 0)
        _exit(kCannotRunHere);
}

// Paced by the clock, so that a busy machine does not change the shape.
template <class Step>
void repeat(int steps, Step step) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; ++i) {
        std::this_thread::sleep_until(start + i * std::chrono::milliseconds(10));
        step(i);
    }
}

}  // namespace

SCENARIO(address_space_by_threads) {
    save_checkpoint();
    limit_memory(RLIMIT_AS, 200 * kMiB);
    for (;;) start_prefetcher(), save_checkpoint();
}

// Each depth is another stack.
NAMED static void ask_in_vain(int depth) {
    if (depth > 0) ask_in_vain(depth - 1);
    EXPECT(mmap(nullptr, 4096 * kMiB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
}

NAMED static void ask_first() { ask_in_vain(0); }

// As Python does while it prints the error.
SCENARIO(refused_again_and_again) {
    limit_memory(RLIMIT_AS, 200 * kMiB);
    ask_first();
    for (int round = 0; round < 1000; ++round) ask_in_vain(20);
    _exit(1);
}

NAMED static void use_unchecked() {
    sink = std::malloc(300 * kMiB);
    *static_cast<volatile char*>(sink) = 1;
}

// As Python does with arenas that it is refused.
SCENARIO(makes_do_until_another_call_is_refused) {
    limit_memory(RLIMIT_AS, 200 * kMiB);
    for (int round = 0; round < 300; ++round) ask_in_vain(3);
    use_unchecked();
}

SCENARIO(address_space_by_memory) {
    limit_memory(RLIMIT_AS, 120 * kMiB);
    load_model();
    for (;;) keep_large(), load_batch(16 * kMiB);
}

NAMED void map_shard(int file) {
    if (mmap(nullptr, kMiB, PROT_READ, MAP_PRIVATE, file, 0) == MAP_FAILED) _exit(1);
}

// These two never allocate, lock or start a thread.
SCENARIO(address_space_by_files) {
    limit_memory(RLIMIT_AS, 120 * kMiB);
    for (const int file = open("/proc/self/exe", O_RDONLY);;) map_shard(file);
}

SCENARIO(address_space_by_anonymous_mappings) {
    limit_memory(RLIMIT_AS, 16 * kMiB);
    for (;;) map_page(PROT_READ | PROT_WRITE);
}

// To the last page, so the recorder has none either.
SCENARIO(data_by_small_blocks) {
    limit_memory(RLIMIT_DATA, 48 * kMiB);
    for (;;) keep_small();
}

SCENARIO(one_huge_request) {
    limit_memory(RLIMIT_AS, 100 * kMiB);
    for (int i = 0; i < 8; ++i) keep_large();
    load_batch(4096 * kMiB);
}

SCENARIO(open_files) {
    set_limit(RLIMIT_NOFILE, 64);
    for (;;) open_shard(), write_log();
}

SCENARIO(open_files_inherited) {
    set_limit(RLIMIT_NOFILE, 64);
    for (int i = 0; i < 60; ++i) open_shard();
    _exit(WEXITSTATUS(status_of(in_child(write_log))));
}

// In a user namespace of its own, the count is of this program's processes alone. Root is exempt, by
// its real id. With an argument of 1 it also loses the right to open its trace.
SCENARIO(user_processes) {
    constexpr uid_t kNobody = 65534;
    if ((getuid() == 0 && setresuid(kNobody, kNobody * number_argument(), 0) != 0) ||
        unshare(CLONE_NEWUSER) != 0)
        _exit(kCannotRunHere);
    set_limit(RLIMIT_NPROC, 20);
    for (int i = 0; i < 100; ++i) start_prefetcher(), save_checkpoint();
    _exit(kCannotRunHere);
}

SCENARIO(many_children) {
    for (int i = 0; i < 100; ++i) start_helper(), run_evaluation();
}

SCENARIO(mappings) {
    long most = 0;
    std::ifstream("/proc/sys/vm/max_map_count") >> most;
    if (most > 300'000) _exit(kCannotRunHere);
    // Unlike neighbours do not merge.
    for (long i = 0; i <= most; ++i) map_page(i % 2 == 0 ? PROT_NONE : PROT_READ);
}

SCENARIO(shared_memory) {
    use_small_shm();
    for (int i = 0; i < 16; ++i) collate(share_batch(kMiB, number_argument() != 0));
}

NAMED void stage_batch() {
    char* batch = share_batch(2 * kMiB);
    std::memset(batch, 1, 2 * kMiB);
    munmap(batch, 2 * kMiB);
}

NAMED void publish_weights(int step) {
    char* weights = share_batch(kMiB / 4, false, ("/weights" + std::to_string(step)).c_str());
    std::memset(weights, 1, kMiB / 4);
    munmap(weights, kMiB / 4);
}

SCENARIO(shared_memory_never_unlinked_beside_larger) {
    use_small_shm();
    for (int step = 0; step < 64; ++step) {
        publish_weights(step);
        stage_batch();
    }
}

SCENARIO(shared_memory_never_unlinked) {
    use_small_shm();
    for (int i = 0; i < 16; ++i) {
        char* batch = share_batch(kMiB, false, ("/batch" + std::to_string(i)).c_str());
        collate(batch);
        munmap(batch, kMiB);
    }
}

static void write_to_shm(const std::string& name, size_t bytes) {
    std::ofstream("/dev/shm/" + name) << std::string(bytes, 'x');
}

// The argument says whether it reserves each batch.
SCENARIO(shares_batches) {
    for (int step = 0; step < 16; ++step) munmap(share_batch(kMiB), kMiB);
    for (int step = 0; step < 4; ++step) collate(share_batch(kMiB, number_argument() != 0));
}

SCENARIO(shared_memory_beside_a_data_set) {
    use_small_shm();
    std::filesystem::create_directories("/dev/shm/data/train");
    for (int shard = 0; shard < 6; ++shard) write_to_shm("data/train/" + std::to_string(shard), kMiB);
    shares_batches();
}

SCENARIO(shared_memory_after_another_job) {
    use_small_shm();
    for (int segment = 0; segment < 6; ++segment) write_to_shm("torch_" + std::to_string(segment), kMiB);
    usleep(50'000);
    execl("/proc/self/exe", "limits", "shares_batches", arguments[0], nullptr);
}

SCENARIO(shared_memory_too_small_beside_a_data_set) {
    use_small_shm();
    write_to_shm("data", 6 * kMiB);
    share_batch(64 * kMiB, true);
}

SCENARIO(publishes_a_segment) { collate(share_batch(kMiB, false, ("/" + std::to_string(getpid())).c_str())); }

SCENARIO(shared_memory_left_by_its_own_workers) {
    use_small_shm();
    const auto work = [] { execl("/proc/self/exe", "limits", "publishes_a_segment", nullptr); };
    while (status_of(in_child(work)) == 0) usleep(20'000);
    _exit(1);
}

SCENARIO(much_memory) {
    for (int i = 0; i < 256; ++i) keep_large(), load_batch(kMiB);
}

SCENARIO(much_memory_in_small_blocks) {
    load_model();
    for (;;) keep_small(), load_batch(kMiB);
}

NAMED void reserve_table() {
    sink = mmap(nullptr, 32768 * kMiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                -1, 0);
}

SCENARIO(much_memory_beside_a_reservation) {
    reserve_table();
    for (;;) keep_small();
}

// As an allocator does that no hook sees.
SCENARIO(much_unseen_memory_beside_a_model) {
    filled(150 * kMiB);
    for (;;) std::memset(sbrk(kMiB), 1, kMiB);
}

SCENARIO(much_memory_in_worker) { _exit(WIFSIGNALED(status_of(in_child(much_memory))) ? 1 : 0); }

// The argument is how it ends: with that status, or else by a fault that has nothing to do with it.
SCENARIO(recovers) {
    limit_memory(RLIMIT_AS, 100 * kMiB);
    for (size_t bytes = 512 * kMiB; sink == nullptr; bytes /= 2) sink = std::malloc(bytes);
    if (number_argument() < 0) EXPECT(raise(SIGFPE) == 0);
    _exit(int(number_argument()));
}

SCENARIO(leaks_malloc) {
    repeat(120, [](int) { keep_from_malloc(), load_batch(kMiB); });
}

SCENARIO(leaks_new) {
    limit_memory(RLIMIT_AS, 4096 * kMiB);
    repeat(120, [](int) { keep_small(), load_batch(kMiB); });
}

SCENARIO(leaks_descriptors) {
    set_limit(RLIMIT_NOFILE, 1000);
    repeat(105, [](int) { open_shard(), write_log(); });
}

SCENARIO(leaks_children) {
    repeat(100, [](int) { start_helper(); });
}

SCENARIO(leaks_shared_memory) {
    repeat(100, [](int) { sink = &in_shared_memory<std::array<char, 4096>>(); });
}

SCENARIO(healthy) {
    EXPECT(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
    load_model();
    std::vector<std::vector<char>> epoch;
    std::vector<std::vector<char>> cache(24);
    repeat(119, [&](int step) {
        if (step % 40 == 0) epoch.clear();
        epoch.emplace_back(kMiB);
        cache[step % cache.size()] = std::vector<char>(kMiB);
        write_log();
        start_helper();
        // Closed where no hook sees it.
        for (int i = 0; i < 10; ++i) open_shard();
        for (int number = 3; number < 20; ++number) syscall(SYS_close, number);
        // Aligned by trimming both ends.
        auto* reserved =
            static_cast<char*>(mmap(nullptr, 4 * kMiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        munmap(reserved, kMiB);
        munmap(reserved + 2 * kMiB, 2 * kMiB);
        munmap(reserved + kMiB, kMiB);
    });
    _exit(0);
}
