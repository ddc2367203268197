#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "analyzer/monitor/changes.h"
#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/mpi_wait.h"
#include "analyzer/monitor/proc.h"
#include "analyzer/monitor/sockets.h"
#include "analyzer/read/settings.h"
#include "analyzer/symbols/fatbin.h"
#include "tests/scenarios/fatbin_headers.h"
#include "tests/unit/catch.h"

namespace gputrace::test {

using monitor::advances;
using Words = std::vector<uint64_t>;

TEST_CASE("a word advances if it keeps taking new values") {
    CHECK(advances(Words{1, 2, 3, 4, 5, 6}));
    CHECK(advances(Words{1, 1, 1, 2, 2, 2, 3, 3}));
    CHECK(!advances(Words{1, 2, 1, 3, 1, 2, 1, 1}));
    CHECK(!advances(Words{7, 7, 7, 7, 8, 8, 8, 8}));
    CHECK(!advances(Words{1, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 2}));
    CHECK(advances(Words{7, 8}));
}

TEST_CASE("registers show work even if a starved thread is sampled twice in one state") {
    using Samples = std::vector<Words>;
    CHECK(monitor::any_is_ever_new(Samples{{7, 1}, {7, 2}, {7, 2}, {7, 3}, {7, 4}, {7, 5}}));
    CHECK(!monitor::any_is_ever_new(Samples{{7, 1}, {7, 2}, {7, 1}, {7, 3}, {7, 4}, {7, 5}}));
    CHECK(!monitor::any_is_ever_new(Samples{{7, 1}, {7, 1}, {7, 1}, {7, 2}, {7, 2}, {7, 2}}));
}

TEST_CASE("what changes in a read-only mapping is not part of the variables just below it") {
    constexpr size_t kPage = 4096;
    const int clock = memfd_create("clock", MFD_CLOEXEC);
    REQUIRE(ftruncate(clock, kPage) == 0);
    auto* pages = static_cast<char*>(
        mmap(nullptr, 2 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mmap(pages + kPage, kPage, PROT_READ, MAP_SHARED | MAP_FIXED, clock, 0) != MAP_FAILED);
    const monitor::Remote memory(getpid());
    const auto variable = reinterpret_cast<uint64_t>(pages + kPage - 8);
    monitor::Surroundings around(memory);
    around.add_pointees(Words{variable}, 1);
    around.add_range(variable, 4, 0);
    for (uint64_t tick = 1; tick < 8; ++tick) {
        REQUIRE(pwrite(clock, &tick, sizeof tick, 0) == sizeof tick);
        around.sample();
    }
    CHECK(!around.has_advanced());
    for (char step = 1; step < 8; ++step) {
        pages[kPage - 8] = step;
        around.sample();
    }
    CHECK(around.has_advanced());
    munmap(pages, 2 * kPage);
    close(clock);
}

TEST_CASE("a process is being killed from the moment that it is sent SIGKILL") {
    const pid_t child = fork();
    if (child == 0) _exit(int(sleep(60)));
    REQUIRE(child > 0);
    CHECK(!monitor::is_being_killed(child));
    kill(child, SIGKILL);
    CHECK(monitor::is_being_killed(child));
    waitpid(child, nullptr, 0);
}

TEST_CASE("readings of a clock are no progress") {
    std::vector<Words> clock;
    std::vector<Words> counter;
    for (uint64_t i = 0; i < 8; ++i) {
        clock.push_back(
            {monitor::monotonic_now() + i, std::bit_cast<uint64_t>(double(std::time(nullptr)) + double(i))});
        counter.push_back({monitor::monotonic_now() + i, i});
    }
    CHECK(!monitor::any_advances(clock));
    CHECK(monitor::any_advances(counter));
}

TEST_CASE("the loop around a line is found by indentation") {
    const std::vector<std::string> source = {"while True:",
                                             "    def wait(path):",
                                             "        prepare()",
                                             "        while exists(path):  # stale?",
                                             "            if verbose:",
                                             "",
                                             "                sleep(1)",
                                             "for (;;) {",
                                             "    pause();",
                                             "}",
                                             "do {",
                                             "    usleep(1);",
                                             "} while (!done);",
                                             "while time.time() < end: pass"};
    const auto loop = [&](int line) {
        return monitor::loop_around(source, line).value_or(monitor::Loop{"none"});
    };
    CHECK(loop(7).head == "while exists(path):");
    CHECK(!loop(7).is_bare);
    CHECK(loop(3).head == "none");
    CHECK(loop(9).is_bare);
    CHECK(loop(12).head == "} while (!done);");
    CHECK(loop(14).is_timed);
    CHECK(loop(99).head == "none");
}

TEST_CASE("fatbins give their architectures, and damaged ones no more than fits") {
    const Fatbin<2> first{.images = {{.kind = 2, .architecture = 70}, {.kind = 1, .architecture = 75}}};
    const Fatbin<1> second{.images = {{.kind = 2, .architecture = 86}}};
    const std::string section = std::string(reinterpret_cast<const char*>(&first), sizeof first) +
                                std::string(8, '\0') +
                                std::string(reinterpret_cast<const char*>(&second), sizeof second);
    const symbols::DeviceCode code = symbols::read_fatbins(section);
    CHECK(code.machine_code == std::set{70, 86});
    CHECK(code.ptx == std::set{75});

    std::mt19937 random(5);
    for (int round = 0; round < 2000; ++round) {
        std::string damaged = section.substr(0, 1 + random() % section.size());
        damaged[random() % damaged.size()] = char(random());
        const symbols::DeviceCode found = symbols::read_fatbins(damaged);
        REQUIRE(found.machine_code.size() + found.ptx.size() <= 3);
    }
}

TEST_CASE("a part is skipped only by its whole name") {
    for (const char* value : {"monitor", ",monitor", "cuda, monitor", "monitor cuda,"})
        CHECK(read::skips(value, "monitor"));
    for (const char* value : {"", ",", "nomonitor", "cuda,monitors", "cuda;monitor"})
        CHECK(!read::skips(value, "monitor"));
}

TEST_CASE("a malformed stall time is the default") {
    CHECK(read::stall_time("0.5").count() == 500'000'000);
    CHECK(read::stall_time("0.001").count() == 100'000'000);
    for (const char* value : {"", "0", "-1", "5m", "1e3", "1.2.3", "."})
        CHECK(read::stall_time(value).count() == 60'000'000'000);
}

TEST_CASE("the peer of a TCP socket has its addresses the other way round, in either table") {
    const auto row = [](const std::string& local, const std::string& remote, const char* inode) {
        return "0: " + local + " " + remote + " 01 00000000:00000000 00:00000000 00000000 0 0 " + inode +
               " 1\n";
    };
    const std::string mapped = "0000000000000000FFFF0000";
    const std::string tables = "sl local_address rem_address st\n" +
                               row("0100007F:0001", "0100007F:0002", "11") +
                               row("0100007F:0003", "0200000A:0002", "12") +
                               row(mapped + "0100007F:0002", mapped + "0100007F:0001", "13");
    const monitor::TcpConnections connections(tables);
    CHECK(connections.peer_of(11) == 13);
    CHECK(connections.peer_of(13) == 11);
    CHECK(connections.peer_of(12) == 0);
    CHECK(connections.peer_of(14) == 0);
}

TEST_CASE("MPI's libraries are known by their own names") {
    for (const char* path :
         {"/opt/lib/libmpi.so.40", "/x/libmpi_cray.so", "/x/mca_btl_vader.so", "/x/libuct-1a2b.so.0"})
        CHECK(monitor::is_part_of_mpi(path));
    for (const char* path :
         {"/home/mca_study/solver", "/x/libmpir.so", "/x/libuchardet.so", "/x/libmpi/a.so", ""})
        CHECK(!monitor::is_part_of_mpi(path));
}

}  // namespace gputrace::test
