#include "analyzer/read/observations.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "analyzer/read/image_file.h"
#include "analyzer/read/json_file.h"

#define GPUTRACE_WRITE_FIELD(field) json[#field] = value.field;
#define GPUTRACE_READ_FIELD(field) \
    if (json.contains(#field)) json.at(#field).get_to(value.field);

// As NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT, which older releases lack.
#define GPUTRACE_JSON(Type, ...)                                                     \
    static void to_json(nlohmann::json& json, const Type& value) {                   \
        NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(GPUTRACE_WRITE_FIELD, __VA_ARGS__)) \
    }                                                                                \
    static void from_json(const nlohmann::json& json, Type& value) {                 \
        NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(GPUTRACE_READ_FIELD, __VA_ARGS__))  \
    }

namespace gputrace::format {

template <class Record>
concept Frozen = std::same_as<Record, ThreadRecord> || std::same_as<Record, HoldBlock> ||
    std::same_as<Record, SignalRecord> || std::same_as<Record, PlaceRecord> ||
    std::same_as<Record, KeptExceptionRecord>;

// In hexadecimal, less the zeros at its end.
template <Frozen Record>
static void to_json(nlohmann::json& json, const Record& record) {
    std::string_view bytes(reinterpret_cast<const char*>(&record), sizeof record);
    bytes = bytes.substr(0, bytes.find_last_not_of('\0') + 1);
    std::string digits;
    for (const char byte : bytes) digits += fmt::format("{:02x}", uint8_t(byte));
    json = digits;
}

template <Frozen Record>
static void from_json(const nlohmann::json& json, Record& record) {
    const auto digits = json.get<std::string>();
    uint8_t bytes[sizeof record] = {};
    for (size_t i = 0; i < std::min(sizeof bytes, digits.size() / 2); ++i)
        std::from_chars(&digits[2 * i], &digits[2 * i] + 2, bytes[i], 16);
    std::memcpy(&record, bytes, sizeof record);
}

}  // namespace gputrace::format

namespace gputrace {

NLOHMANN_JSON_SERIALIZE_ENUM(Activity, {{Activity::computing, "computing"},
                                        {Activity::blocked, "blocked"},
                                        {Activity::polling, "polling"},
                                        {Activity::spinning, "spinning"},
                                        {Activity::stopped, "stopped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Awaited, {{Awaited::unknown, "unknown"},
                                       {Awaited::time, "time"},
                                       {Awaited::futex, "futex"},
                                       {Awaited::child, "child"},
                                       {Awaited::pipe_data, "pipe_data"},
                                       {Awaited::pipe_room, "pipe_room"},
                                       {Awaited::file_lock, "file_lock"},
                                       {Awaited::outside, "outside"},
                                       {Awaited::disk, "disk"},
                                       {Awaited::signal, "signal"},
                                       {Awaited::tasks, "tasks"}})
GPUTRACE_JSON(Frame, function, file, line, module, offset, is_inlined, is_python, owner)
GPUTRACE_JSON(Stack, frames, is_cut_short)
GPUTRACE_JSON(AsyncTask, stack, is_first, awaits_tasks, primitive_class, exception, message)
GPUTRACE_JSON(PendingException, type, message, stack)
GPUTRACE_JSON(HandledFault, signal, code, address, sender, stack, repeats)
GPUTRACE_JSON(GpuUsage, host, uuid, name, index, architecture, utilization, used, used_by_pid)

namespace read {

GPUTRACE_JSON(SeenThread, activity, awaited, system_call, is_timed, is_for_local_client, is_unaccepted,
              is_private_futex, is_open_to_others, awaits_a_stale_file, retried_lock, object, far_end,
              address, taken_by, longest_sleep, cpu_share, loop, lacks_source, loop_is_bare, loop_never_ends,
              loop_only_ticks, loop_observes, loop_only_sleeps, loop_acts_in_time, loop_only_waits,
              loop_follows_a_file, is_handling_ctrl_c, waits_aloud, repeats_its_wait, awaits_a_first_contact,
              acts_on_timeout, tasks, pending, faults, tid, stack, since, last_ran, runtime, owner_tid, peers,
              retries, call_marks, is_compiling, library, machine_code, record, holds)
GPUTRACE_JSON(FrozenTables, ownerless_holds, signals, places, kept_exceptions)
GPUTRACE_JSON(SeenProcess, image, threads, tables, catches_sigterm, caught_signals, ignored_signals,
              pending_signals)
GPUTRACE_JSON(Snapshot, time, patience, quiet_since, processes, gaps)
GPUTRACE_JSON(Look, number, progress, moved, has_alarm, is_proved, may_be_idleness)
GPUTRACE_JSON(UsageSample, time, cpu, resident, threads, descriptors)
GPUTRACE_JSON(WatchedProcess, image, usage, ended, wait_status, by_oom_killer, at_processor_limit)
GPUTRACE_JSON(Journal, interval, due, processes, looks, gpus)

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJournalPrefix = "monitor-";

template <class Content>
Content load(const fs::path& path) {
    constexpr uintmax_t kLargest = 256 << 20;
    std::error_code error;
    if (!fs::is_regular_file(path, error) || fs::file_size(path, error) > kLargest)
        throw DamagedFile("it is missing, or not a file of the monitor's");
    try {
        if (const auto json = load_json(path)) return json->get<Content>();
    } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): a field has the wrong type
    }
    throw DamagedFile("it is cut off or corrupt");
}

std::string dump(const nlohmann::json& json) {
    return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

fs::path MonitorFiles::journal() const { return folder / fmt::format("{}{}.json", kJournalPrefix, name); }
fs::path MonitorFiles::snapshot(uint64_t number) const {
    return folder / fmt::format("snapshot-{}-{}.json", name, number);
}
fs::path MonitorFiles::glimpse() const { return folder / fmt::format("monitor-{}.glimpse", name); }
fs::path MonitorFiles::verdict() const { return folder / fmt::format("verdict-{}.txt", name); }
fs::path MonitorFiles::log() const { return folder / fmt::format("monitor-{}.log", name); }

std::vector<MonitorFiles> monitors_in(const fs::path& run_folder) {
    std::vector<MonitorFiles> monitors;
    std::error_code error;
    for (fs::directory_iterator entry(run_folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
        const std::string stem = entry->path().stem();
        if (stem.starts_with(kJournalPrefix) && entry->path().extension() == ".json")
            monitors.push_back({run_folder, stem.substr(kJournalPrefix.size())});
    }
    std::ranges::sort(monitors, {}, &MonitorFiles::name);
    return monitors;
}

Journal load_journal(const fs::path& path) { return load<Journal>(path); }
Snapshot load_snapshot(const fs::path& path) { return load<Snapshot>(path); }

bool save(const fs::path& path, const Journal& journal) { return save(path, dump(journal)); }
bool save(const fs::path& path, const Snapshot& snapshot) { return save(path, dump(snapshot)); }

bool save(const fs::path& path, const std::string& text) {
    const std::string draft = path.string() + ".tmp";
    const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (file < 0) return false;
    const bool is_whole = write(file, text.data(), text.size()) == ssize_t(text.size());
    if (close(file) == 0 && is_whole && rename(draft.c_str(), path.c_str()) == 0) return true;
    unlink(draft.c_str());
    return false;
}

}  // namespace read
}  // namespace gputrace
