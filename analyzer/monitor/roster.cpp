#include "analyzer/monitor/roster.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "analyzer/monitor/host.h"
#include "analyzer/read/image_file.h"
#include "analyzer/read/trace_folder.h"
#include "shim/system/arch.h"

namespace gputrace::monitor {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostSamples = 64;
constexpr size_t kMostEndedEntries = 128;

format::FileHeader header_of(const fs::path& path) {
    format::FileHeader header{};
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return header;
    if (pread(file, &header, sizeof header, 0) != sizeof header) header.magic = 0;
    close(file);
    return header;
}

uint64_t oom_kills_in(const std::string& counter) {
    return number_after(read_text(counter), "oom_kill ").value_or(0);
}

uint64_t size_of(const fs::path& file) {
    std::error_code error;
    const uintmax_t size = fs::file_size(file, error);
    return error ? 0 : size;
}

// The recorder makes its file longer by writing pages of zeros, in whichever thread needs the room.
bool is_recorder_s(uint64_t written, const Member& member, const Pulse& pulse) {
    return written % shim::arch::kPageSize == 0 && pulse.file_size + written <= size_of(member.file);
}

void read_transfers(const Member& member, Task task, Pulse& pulse, Monotonic now) {
    // A poll reads a little, from a status file or from /proc.
    constexpr uint64_t kBulk = 256 << 10;
    constexpr uint64_t kFewLines = 8 << 10;
    const std::string io = read_text(task.path("io"));
    const uint64_t written = number_after(io, "wchar:").value_or(0);
    const uint64_t read = number_after(io, "rchar:").value_or(0);
    const bool has_written =
        written != pulse.written && !is_recorder_s(written - pulse.written, member, pulse);
    if (pulse.worked != now && (has_written || read - pulse.read >= kBulk)) {
        pulse.worked = now;
        pulse.has_worked = true;
    }
    if ((has_written && written - pulse.written > kFewLines) || read - pulse.read >= kBulk)
        pulse.laboured = now;
    pulse.written = written;
    pulse.read = read;
}

format::Ticks device_call_of(const format::ThreadRecord& record) {
    const uint32_t count = std::min(record.wait_count, format::ThreadRecord::kWaits);
    const auto* call = std::find_if(record.waits, record.waits + count, [](const format::Wait& wait) {
        return wait.kind == format::WaitKind::device;
    });
    return call != record.waits + count ? call->since : 0;
}

}  // namespace

Roster::Roster(fs::path folder, read::Journal& journal)
    : folder_(std::move(folder)),
      journal_(journal),
      boot_id_(read_text("/proc/sys/kernel/random/boot_id").substr(0, 36)),
      pid_namespace_(own_pid_namespace()) {}

bool Roster::discover() {
    bool has_found = false;
    std::set<std::string> present;
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
        const std::string name = entry->path().filename();
        if (!name.ends_with(format::kImageSuffix)) continue;
        if (!known_files_.contains(name)) {
            const format::FileHeader header = header_of(entry->path());
            if (header.magic != format::kFileMagic) continue;  // not yet
            if (read::text_of(header.boot_id) == boot_id_ && header.pid_namespace == pid_namespace_ &&
                read::text_of(header.host) == read::this_host()) {
                admit(entry->path(), header);
                has_found = true;
            }
        }
        present.insert(name);
    }
    known_files_ = std::move(present);
    return has_found;
}

// A process is one member through all its execs.
void Roster::admit(const fs::path& file, const format::FileHeader& header) {
    last_change_ = monotonic_now();
    const std::optional<Status> status = status_of(header.pid);
    const auto earlier = members_.find(header.pid);
    const bool is_superseded =
        earlier != members_.end() && earlier->second.header.start.monotonic_ns > header.start.monotonic_ns;
    if (!status || status->start != header.kernel_start || is_superseded) return ended_files_.push_back(file);
    if (earlier != members_.end()) {
        ended_files_.push_back(earlier->second.file);
        journal_.processes[earlier->second.entry].ended = last_change_;
    }
    const Member& member = members_[header.pid] = {
        file,        header, oom_counter_of(header.pid), status->resident, {}, journal_.processes.size(),
        last_change_};
    journal_.processes.emplace_back().image = header.image;
    oom_kills_.try_emplace(member.oom_counter, oom_kills_in(member.oom_counter));
}

Roster::Departures Roster::notice_ends() {
    std::vector<Member> dead;
    std::erase_if(members_, [&](const auto& entry) {
        Member& member = members_.at(entry.first);
        const std::optional<Status> status = status_of(entry.first);
        const bool exists = status && status->start == member.header.kernel_start;
        if (exists && !status->has_ended() && !status->is_dying) {
            member.resident = std::max(status->resident, member.resident / 2);
            member.processor_limit.sample(entry.first, monotonic_now());
            return false;
        }
        read::WatchedProcess& watched = journal_.processes[member.entry];
        watched.ended = last_change_ = monotonic_now();
        // Whether we see the status of one that goes down with its parent is a matter of luck.
        const std::optional<Status> parent = exists ? status_of(status->parent) : std::nullopt;
        if (parent && members_.contains(status->parent) && parent->resident != 0 &&
            !is_being_killed(status->parent))
            watched.wait_status = status->wait_status;
        departed_.push_back(member);
        if (header_of(member.file).state == format::ImageState::exited) return true;
        watched.at_processor_limit = member.processor_limit.was_reached(entry.first, exists, watched.ended);
        dead.push_back(member);
        return true;
    });
    std::erase_if(departed_, [&](const Member& member) {
        const std::optional<Status> status = status_of(member.header.pid);
        if (status && status->start == member.header.kernel_start && !status->has_ended()) return false;
        ended_files_.push_back(member.file);
        return true;
    });
    blame_oom_killer(dead);
    forget_old_entries();
    return {std::exchange(ended_files_, {}), !dead.empty()};
}

// The kernel counts its victims but names them only in its log. It takes the largest.
void Roster::blame_oom_killer(std::vector<Member>& dead) {
    std::ranges::sort(dead, std::greater(), &Member::resident);
    for (const Member& member : dead) {
        read::WatchedProcess& watched = journal_.processes[member.entry];
        uint64_t& explained = oom_kills_[member.oom_counter];
        if ((watched.wait_status != -1 && watched.wait_status != SIGKILL) ||
            oom_kills_in(member.oom_counter) <= explained)
            continue;
        ++explained;
        watched.by_oom_killer = true;
    }
}

void Roster::forget_old_entries() {
    if (journal_.processes.size() < members_.size() + 2 * kMostEndedEntries) return;
    size_t surplus = journal_.processes.size() - members_.size() - kMostEndedEntries;
    for (const bool spares_deaths : {true, false}) {
        std::erase_if(journal_.processes, [&](const read::WatchedProcess& process) {
            const bool is_death =
                process.by_oom_killer || process.at_processor_limit || process.wait_status > 0;
            return process.ended != 0 && !(spares_deaths && is_death) && surplus != 0 && surplus-- != 0;
        });
    }
    for (auto& [pid, member] : members_) {
        member.entry =
            std::ranges::find(journal_.processes, member.header.image, &read::WatchedProcess::image) -
            journal_.processes.begin();
    }
}

void Roster::sample() {
    const Monotonic now = monotonic_now();
    for (auto& [pid, member] : members_) {
        if (member.header.uses_cuda == 0) member.header.uses_cuda = header_of(member.file).uses_cuda;
        sample_threads(member, now);
        sample_usage(member, now);
    }
    // Kills that no death of ours explains were of other jobs' processes. A victim takes a while to go.
    for (auto& [counter, explained] : oom_kills_) {
        const uint64_t kills = oom_kills_in(counter);
        const bool is_one_dying = kills > explained && std::ranges::any_of(members_, [](const auto& entry) {
                                      return is_being_killed(entry.first) || !status_of(entry.first);
                                  });
        if (!is_one_dying) explained = kills;
    }
}

void Roster::sample_threads(Member& member, Monotonic now) {
    std::map<int32_t, Pulse> threads;
    const uint64_t file_size = size_of(member.file);
    for (const int32_t tid : numbers_in(fmt::format("/proc/{}/task", member.header.pid))) {
        const Task task{member.header.pid, tid};
        const std::optional<Counters> counters = counters_of(task);
        if (!counters) continue;
        const auto earlier = member.threads.find(tid);
        Pulse pulse =
            earlier != member.threads.end() ? earlier->second : Pulse{*counters, 0, 0, now, now, false, now};
        const uint64_t used =
            counters->runtime + counters->queued - pulse.counters.runtime - pulse.counters.queued;
        if (used != 0 || pulse.ran == now) {
            pulse.ran = now;
            read_transfers(member, task, pulse, now);
        }
        if (counters->runtime - pulse.counters.runtime > std::max(now - pulse.sampled, kSecond / 5) / 20)
            pulse.laboured = now;
        // What it has waited for may have come.
        if (std::max(pulse.laboured, last_change_) > pulse.found_waiting_aloud) pulse.found_waiting_aloud = 0;
        pulse.sampled = now;
        pulse.file_size = file_size;
        pulse.counters = *counters;
        threads.emplace(tid, pulse);
    }
    if (threads.size() != member.threads.size()) last_change_ = now;
    member.threads = std::move(threads);
}

// Every second sample is dropped when there are too many, so the journal does not grow with the run.
void Roster::sample_usage(Member& member, Monotonic now) {
    if (member.samples++ % member.stride != 0) return;
    const std::optional<Status> status = status_of(member.header.pid);
    if (!status || status->has_ended()) return;
    std::vector<read::UsageSample>& usage = journal_.processes[member.entry].usage;
    usage.push_back({now, status->cpu, status->resident, status->threads,
                     numbers_in(fmt::format("/proc/{}/fd", member.header.pid)).size()});
    if (usage.size() <= kMostSamples) return;
    size_t position = 0;
    std::erase_if(usage, [&](const read::UsageSample&) { return position++ % 2 != 0; });
    member.stride *= 2;
}

void Roster::check_device_calls() {
    for (auto& entry : members_) {
        Member& member = entry.second;
        if (member.header.uses_cuda == 0) continue;
        try {
            const std::optional<read::ImageFile> file = read::ImageFile::load(member.file);
            if (!file) continue;
            file->threads.for_each([&](const format::ThreadRecord& record) {
                const auto thread = member.threads.find(record.tid);
                if (thread == member.threads.end() || record.ended != 0) return;
                if (std::exchange(thread->second.device_call, device_call_of(record)) !=
                    device_call_of(record)) {
                    thread->second.in_device_call_since = monotonic_now();
                }
            });
        } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the trace has been deleted
        }
    }
}

void Roster::note_computing(int32_t tid, Monotonic time) {
    for (auto& [pid, member] : members_) {
        if (member.threads.contains(tid)) member.threads[tid].computed = time;
    }
}

bool Roster::note_waiting_aloud(int32_t tid, Monotonic time) {
    for (auto& [pid, member] : members_) {
        if (member.threads.contains(tid))
            return std::exchange(member.threads[tid].found_waiting_aloud, time) == 0 && time != 0;
    }
    return false;
}

Monotonic Roster::last_progress() const {
    Monotonic latest = last_change_;
    for (const auto& [pid, member] : members_) {
        for (const auto& [tid, pulse] : member.threads) latest = std::max(latest, pulse.progressed());
    }
    return latest;
}

const Pulse* Roster::pulse_of(int32_t tid) const {
    for (const auto& [pid, member] : members_) {
        if (const auto thread = member.threads.find(tid); thread != member.threads.end())
            return &thread->second;
    }
    return nullptr;
}

}  // namespace gputrace::monitor
