#include "shim/faults/limits.h"

#include <sys/resource.h>
#include <sys/statfs.h>

#include <algorithm>
#include <atomic>

#include "shim/faults/headroom.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

using format::Gauge;
using format::Limit;
using format::Readings;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr int64_t kLeastGrowth = 4 << 20;

constinit std::atomic<bool> is_noting{};
constinit std::atomic<bool> has_noted{};
constinit std::atomic<int64_t> growth_until_due{4 * kLeastGrowth};
uint32_t readings_stored;

// The number that is field `index` of the text, or 0: "max" is no limit.
uint64_t number_in(std::string_view text, unsigned index = 0) {
    while (text.starts_with(' ')) text.remove_prefix(1);
    text = take_field(text, '\n');
    for (; index != 0; --index) take_field(text, ' ');
    uint64_t value = 0;
    return parse_number(take_field(text, ' '), 10, value) ? value : 0;
}

// What follows `key` on the line that begins with it.
std::string_view after(std::string_view text, std::string_view key) {
    while (!text.empty()) {
        std::string_view line = take_field(text, '\n');
        if (!line.starts_with(key)) continue;
        line.remove_prefix(key.size());
        return line;
    }
    return {};
}

uint64_t soft_limit(int resource) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    kernel::call(SYS_prlimit64, 0, resource, 0, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? 0 : limit.rlim_cur;
}

uint64_t room_in(const Gauge& gauge) {
    return gauge.limit == 0 ? UINT64_MAX : gauge.limit - std::min(gauge.limit, gauge.used);
}

// All zeros is its initial state.
class Reader {
public:
    void read(Readings& readings, bool counts_mappings) {
        const std::string_view pages = file("/proc/thread-self/statm");
        readings[Limit::address_space] = {soft_limit(RLIMIT_AS), number_in(pages) * arch::kPageSize};
        readings[Limit::data] = {soft_limit(RLIMIT_DATA), number_in(pages, 5) * arch::kPageSize};
        readings[Limit::open_files] = {soft_limit(RLIMIT_NOFILE), 0};
        read_threads(readings);
        read_memory(readings);
        read_cgroups(readings);
        if (!counts_mappings) return;
        readings[Limit::mappings] = {number_in(file("/proc/sys/vm/max_map_count")), count_mappings()};
        const std::string_view files = file("/proc/sys/fs/file-max");
        readings[Limit::system_files] = {number_in(files), 0};
    }

private:
    struct Cgroup {
        std::string_view mount;
        std::string_view path;
    };

    std::string_view file(const char* path) { return {text_, kernel::read_file(path, text_, sizeof text_)}; }

    std::string_view file(const Cgroup& group, std::string_view name) {
        return file((path_.clear() << group.mount << group.path << "/" << name).c_str());
    }

    void read_threads(Readings& readings) {
        std::string_view load = file("/proc/loadavg");
        take_field(load, '/');
        const uint64_t threads = number_in(load);
        const uint64_t most = number_in(file("/proc/sys/kernel/threads-max"));
        readings[Limit::system_threads] = {std::min(most, number_in(file("/proc/sys/kernel/pid_max"))),
                                           threads};
        readings[Limit::user_processes] = {soft_limit(RLIMIT_NPROC), threads};
    }

    void read_memory(Readings& readings) {
        const std::string_view memory = file("/proc/meminfo");
        const auto bytes = [&](std::string_view key) { return number_in(after(memory, key)) * 1024; };
        const uint64_t total = bytes("MemTotal:") + bytes("SwapTotal:");
        readings[Limit::system_memory] = {total, total - bytes("MemAvailable:") - bytes("SwapFree:")};
        struct statfs shared {};
        if (kernel::call(SYS_statfs, "/dev/shm", &shared) != 0) return;
        readings[Limit::shared_memory] = {shared.f_blocks * shared.f_bsize,
                                          (shared.f_blocks - shared.f_bavail) * shared.f_bsize};
    }

    uint64_t count_mappings() {
        const kernel::Descriptor maps("/proc/thread-self/maps", O_RDONLY);
        uint64_t count = 0;
        for (long size = 0; (size = kernel::call(SYS_read, maps.number(), text_, sizeof text_)) > 0;)
            count += std::count(text_, text_ + size, '\n');
        return count;
    }

    // Lines read "4:memory:/path" in version 1, and "0::/path" in version 2.
    static Cgroup find_cgroup(std::string_view lines, std::string_view controller,
                              std::string_view own_mount) {
        Cgroup group{"/sys/fs/cgroup", {}};
        while (!lines.empty()) {
            std::string_view line = take_field(lines, '\n');
            take_field(line, ':');
            const std::string_view controllers = take_field(line, ':');
            if (controllers == controller) return {own_mount, line};
            if (controllers.empty()) group.path = line;
        }
        return group;
    }

    // Up to the mount, which is the process's own group in a container that shows the host's paths.
    template <class Visit>
    static void for_each_level(Cgroup group, Visit visit) {
        for (;;) {
            while (group.path.ends_with('/')) group.path.remove_suffix(1);
            visit(group);
            if (group.path.empty()) return;
            while (!group.path.empty() && !group.path.ends_with('/')) group.path.remove_suffix(1);
        }
    }

    // What the kernel cannot reclaim without swap.
    uint64_t memory_used_by(const Cgroup& group, bool is_first_version) {
        const std::string_view stat = file(group, "memory.stat");
        return number_in(after(stat, is_first_version ? "total_rss " : "anon ")) +
               number_in(after(stat, is_first_version ? "total_shmem " : "shmem "));
    }

    void read_cgroups(Readings& readings) {
        const std::string_view lines(cgroups_,
                                     kernel::read_file("/proc/self/cgroup", cgroups_, sizeof cgroups_));
        const auto keep_tighter = [](Gauge& kept, const Gauge& gauge) {
            if (room_in(gauge) < room_in(kept)) kept = gauge;
        };
        for_each_level(find_cgroup(lines, "pids", "/sys/fs/cgroup/pids"), [&](const Cgroup& group) {
            if (const uint64_t limit = number_in(file(group, "pids.max")))
                keep_tighter(readings[Limit::cgroup_pids], {limit, number_in(file(group, "pids.current"))});
        });
        const Cgroup memory = find_cgroup(lines, "memory", "/sys/fs/cgroup/memory");
        const bool is_first = memory.mount.ends_with("memory");
        readings.cgroup_version = is_first ? 1 : 2;
        for_each_level(memory, [&](const Cgroup& group) {
            if (readings.oom_kills == 0) {
                const std::string_view kills =
                    after(file(group, is_first ? "memory.oom_control" : "memory.events"), "oom_kill ");
                if (!kills.empty()) readings.oom_kills = number_in(kills) + 1;
            }
            // Version 1 has a huge number for no limit.
            const uint64_t limit = number_in(file(group, is_first ? "memory.limit_in_bytes" : "memory.max"));
            if (limit != 0 && limit < uint64_t{1} << 60)
                keep_tighter(readings[Limit::cgroup_memory], {limit, memory_used_by(group, is_first)});
        });
    }

    char text_[4096];
    char cgroups_[4096];
    Path path_;
};

// The first stays. The others take turns, so that a kill leaves one of them whole.
format::LimitRecord* next_record() {
    using format::LimitRecord;
    const uint32_t index = readings_stored < 3 ? readings_stored + 1 : 3 - readings_stored % 2;
    auto* record =
        readings_stored < 3
            ? append_record<LimitRecord>(format::Table::limits, 4).record
            : static_cast<LimitRecord*>(locate_record(format::Table::limits, index, sizeof(LimitRecord)));
    if (record != nullptr) ++readings_stored;
    return record;
}

}  // namespace

void read_limits(Readings& readings, bool counts_mappings) {
    readings = {};
    const kernel::Scratch<Reader> reader;
    if (reader) with_spare_descriptors([&] { reader->read(readings, counts_mappings); });
}

void note_limits(uint64_t pending) {
    // acquire: pairs with the store below.
    if (is_noting.exchange(true, std::memory_order_acquire)) return;
    has_noted.store(true, kRelaxed);
    growth_until_due.store(kLeastGrowth, kRelaxed);
    if (format::LimitRecord* record = next_record()) {
        withdraw(record->time);
        record->pending = pending;
        read_limits(record->readings, false);
        commit(record->time, now());
        const uint64_t room = std::min({room_in(record->readings[Limit::cgroup_memory]),
                                        room_in(record->readings[Limit::system_memory]), uint64_t{1} << 40});
        growth_until_due.store(std::max(int64_t(room - std::min(room, pending)) / 4, kLeastGrowth), kRelaxed);
    }
    is_noting.store(false, std::memory_order_release);
}

void note_limits_once() {
    if (!has_noted.load(kRelaxed)) note_limits();
}

void note_memory_growth(uint64_t bytes) {
    if (growth_until_due.fetch_sub(int64_t(bytes), kRelaxed) <= int64_t(bytes)) note_limits(bytes);
}

void note_memory_release(uint64_t bytes) { growth_until_due.fetch_add(int64_t(bytes), kRelaxed); }

void restart_limits_after_fork() {
    is_noting.store(false);
    readings_stored = 0;
}

}  // namespace gputrace::shim
