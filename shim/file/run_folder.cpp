#include "shim/file/run_folder.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <ctime>

#include "shim/containers/hash_index.h"
#include "shim/file/environment.h"
#include "shim/file/live_folder.h"
#include "shim/file/moved_folder.h"
#include "shim/file/size_cap.h"
#include "shim/format/file.h"
#include "shim/settings.h"
#include "shim/system/complaint.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

constexpr std::string_view kFolderVariable = "GPUTRACE_DIR";
constexpr std::string_view kRunVariable = "GPUTRACE_RUN";
// The run of a root that could not record. Its descendants do not try, and so do not complain again.
constexpr std::string_view kNoRun = "off";

using RunName = FixedString<64>;

constinit Path folder{};
constinit Path live_folder{};
constinit uint64_t folder_id{};
constinit Path folder_assignment{};
constinit FixedString<96> run_assignment{};
constinit std::atomic<bool> reported_incomplete{};
constinit bool is_started_from_outside{};

bool is_name_character(char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' ||
           c == '_' || c == '.';
}

// DATE-ID, in UTC: local time would need libc's lock and the zone files.
void name_new_run(RunName& name) {
    timespec now{};
    kernel::call(SYS_clock_gettime, CLOCK_REALTIME, &now);
    const std::chrono::year_month_day day{std::chrono::sys_days{std::chrono::days{now.tv_sec / 86400}}};
    name.number(int(day.year()) * 10000 + unsigned(day.month()) * 100 + unsigned(day.day())) << "-";
    name.number(now.tv_sec / 3600 % 24 * 10000 + now.tv_sec / 60 % 60 * 100 + now.tv_sec % 60, 10, 6) << "-";
    name.number(uint32_t(hash_of(arch::cycles() ^ now.tv_nsec, kernel::pid())), 16, 8);
}

// The ranks that a launcher starts have no traced ancestor, and agree on a name by its id for their job. A
// job of one rank may be an interactive shell, in which each program is a run of its own.
void name_job(char* const* environment, RunName& name) {
    const auto value = [&](std::string_view variable) {
        const char* found = find_variable(environment, variable);
        return std::string_view(found != nullptr ? found : "");
    };
    const auto has_several = [&](std::string_view size) {
        return !value(size).empty() && value(size) != "1";
    };
    if (has_several("OMPI_COMM_WORLD_SIZE") && !value("PMIX_NAMESPACE").empty()) {
        // Before Open MPI 5, the namespace has only 16 bits that tell one mpirun from another.
        uint64_t hash = 0;
        for (const char* variable : {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}) {
            hash = hash_of_text(value(variable), hash);
        }
        (name << "mpi-").number(hash, 16, 16);
    } else if (has_several("SLURM_NTASKS") && !value("SLURM_JOB_ID").empty() &&
               !value("SLURM_STEP_ID").empty() && value("SLURM_STEP_NUM_TASKS") != "1" &&
               value("SLURM_STEP_ID").size() < 10) {
        // Slurm numbers its interactive and batch steps down from 2^32.
        name << "slurm-" << value("SLURM_JOB_ID") << "." << value("SLURM_STEP_ID");
        if (!value("SLURM_RESTART_COUNT").empty()) name << "-" << value("SLURM_RESTART_COUNT");
    }
}

// Processes that are given one id must agree on its name, also where it is no name for a folder.
void name_after(std::string_view id, RunName& name) {
    name << id;
    if (!name.overflowed() && std::ranges::all_of(id, is_name_character)) return;
    name.clear();
    uint64_t hash = 0;
    for (const char& c : id) {
        hash = hash_of(hash, uint8_t(c));
        if (name.view().size() < 40) name << (is_name_character(c) ? std::string_view(&c, 1) : "_");
    }
    (name << "-").number(uint32_t(hash), 16, 8);
}

void name_run(char* const* environment, const char* inherited, RunName& name) {
    if (inherited != nullptr) name_after(inherited, name);
    if (name.view().empty()) name_job(environment, name);
    if (name.view().empty() || name.overflowed() || !std::ranges::all_of(name.view(), is_name_character)) {
        name_new_run(name.clear());
    }
}

void append_program_name(Path& path) {
    const auto* program = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
    const char* slash = std::strrchr(program, '/');
    const char* name = slash == nullptr ? program : slash + 1;
    for (size_t i = 0; name[i] != '\0' && i < 40; ++i) {
        path << (is_name_character(name[i]) ? std::string_view(name + i, 1) : "_");
    }
}

int name_trace_folder(const char* chosen, const RunName& run) {
    const bool is_default = chosen == nullptr || *chosen == '\0';
    long error = 0;
    if (is_default || *chosen != '/') {
        const kernel::Scratch<char[4096]> directory;
        error = directory ? kernel::call(SYS_getcwd, *directory, sizeof *directory) : -ENOMEM;
        if (error > 0) folder << *directory << (error > 2 ? "/" : "");
    }
    if (is_default) {
        append_program_name(folder << "gputrace-");
        folder << "-" << run.view();
    } else {
        folder << chosen;
    }
    return error < 0 ? int(-error) : 0;
}

// Like mkdir -p, but EEXIST if the last folder was there already.
int make_folders(char* path) {
    long result = kernel::call(SYS_mkdirat, AT_FDCWD, path, 0700);
    if (result != -ENOENT) return int(-result);
    for (char* slash = std::strchr(path + 1, '/'); slash != nullptr; slash = std::strchr(slash + 1, '/')) {
        *slash = '\0';
        result = kernel::call(SYS_mkdirat, AT_FDCWD, path, 0700);
        *slash = '/';
        if (result != 0 && result != -EEXIST) return int(-result);
    }
    return int(-kernel::call(SYS_mkdirat, AT_FDCWD, path, 0700));
}

struct Markers {
    Path whole;
    Path incomplete;

    void name() {
        is_mirrored() ? whole << folder.view() : locate_run_folder(whole);
        incomplete << whole.view() << "/" << format::kIncompleteMarker;
        whole << "/" << format::kWholeMarker;
    }
};

void mark_whole() {
    const kernel::Scratch<Markers> markers;
    if (!markers) return;
    markers->name();
    const kernel::Descriptor created(markers->whole.c_str(), O_WRONLY | O_CREAT | O_EXCL);
}

// Any other may be output that the job parses.
bool is_stderr_the_user_s() {
    const uint64_t first = std::atomic_ref(run_size().first_stderr).load();
    return is_stderr_unchanged() &&
           (is_started_from_outside || (first != 0 ? first == stderr_identity() : is_stderr_a_terminal()));
}

// False if another process has done so. Renaming needs no free space, and succeeds in one process only.
bool mark_incomplete() {
    const kernel::Scratch<Markers> markers;
    if (!markers) return true;
    markers->name();
    const char* incomplete = markers->incomplete.c_str();
    return kernel::call(SYS_renameat, AT_FDCWD, markers->whole.c_str(), AT_FDCWD, incomplete) == 0 ||
           !kernel::exists(incomplete);
}

}  // namespace

RunRole enter_run(char* const* environment) {
    const char* inherited = find_variable(environment, kRunVariable);
    if (inherited != nullptr && inherited == kNoRun) return RunRole::untraced;
    RunName run;
    name_run(environment, inherited, run);
    int error = name_trace_folder(find_variable(environment, kFolderVariable), run);
    folder_assignment << kFolderVariable << "=" << folder.view();
    const std::string_view trace_folder = folder.view();
    folder << "/" << format::kRunPrefix << run.view();
    folder_id = hash_of_text(folder.view(), folder_id);
    if (error == 0 && inherited != nullptr && !kernel::exists(folder.c_str()) &&
        follow_relatives_folder(folder, folder_id)) {
        run_assignment << kRunVariable << "=" << run.view();
        return RunRole::descendant;
    }
    if (error == 0) error = folder.view().size() > 4000 ? ENAMETOOLONG : make_folders(folder.data());

    const bool usable = error == 0 || error == EEXIST;
    run_assignment << kRunVariable << "=" << (usable ? run.view() : kNoRun);
    if (!usable) complain("cannot write a trace to ", trace_folder, error, "the program runs untraced");
    if (error == 0) mark_whole();
    is_started_from_outside = inherited == nullptr || error == 0;
    if (usable && !enter_live_folder(environment, folder, live_folder)) live_folder.clear();
    return !usable ? RunRole::untraced : error == 0 ? RunRole::root : RunRole::descendant;
}

std::string_view run_folder() { return is_mirrored() ? live_folder.view() : folder.view(); }

uint64_t run_folder_id() { return folder_id; }

bool is_mirrored() { return !live_folder.view().empty(); }

void report_incomplete_run(int error, std::string_view consequence) {
    if (reported_incomplete.exchange(true)) return;
    const bool is_first = mark_incomplete();
    const std::atomic_ref is_owed(run_size().is_line_owed);
    if (!is_stderr_the_user_s()) {
        if (is_first) is_owed.store(1);
    } else if (is_owed.exchange(0) != 0 || is_first) {
        complain("cannot write to ", run_folder(), error, consequence);
    }
}

size_t room_to_pass_run_on(char* const* environment) {
    const char* preload = find_variable(environment, "LD_PRELOAD");
    const bool needed = preload != nullptr && std::strstr(preload, "libgputrace") != nullptr &&
                        find_variable(environment, kRunVariable) == nullptr && !run_assignment.view().empty();
    return needed ? room_for(environment, 2) : 0;
}

char** pass_run_on(char* const* environment, char** room) {
    char* const assignments[] = {folder_assignment.data(), run_assignment.data()};
    const bool keeps_its_folder = find_variable(environment, kFolderVariable) != nullptr;
    return copy_with(environment, std::span(assignments).subspan(keeps_its_folder ? 1 : 0), room);
}

void export_run() {
    if (environ == nullptr || run_assignment.view().empty()) return;
    char* const assignments[] = {folder_assignment.data(), run_assignment.data()};
    export_variables(assignments);
}

}  // namespace gputrace::shim
