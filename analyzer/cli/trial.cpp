#include "analyzer/cli/trial.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "analyzer/cli/installation.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/model/events.h"
#include "analyzer/model/wording.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Initializing eight idle GPUs can take most of a minute.
constexpr auto kPatience = 90s;

std::string last_line(const fs::path& file) {
    std::ifstream lines(file);
    std::string last;
    for (std::string line; std::getline(lines, line);) {
        if (!line.empty()) last = line;
    }
    return last;
}

void redirect(int descriptor, const fs::path& file) {
    dup2(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), descriptor);
}

void record_into(const fs::path& trace, Recorded recorded) {
    preload_shim();
    setenv("GPUTRACE_DIR", trace.c_str(), 1);
    setenv("GPUTRACE_RUN", "trial", 1);
    setenv("GPUTRACE_LOCAL", "off", 1);
    unsetenv("GPUTRACE_MONITOR");
    if (recorded == Recorded::with_monitor) return;
    const char* skipped = std::getenv("GPUTRACE_SKIP");
    setenv("GPUTRACE_SKIP", fmt::format("{},monitor", skipped != nullptr ? skipped : "").c_str(), 1);
}

[[noreturn]] void become(const std::vector<std::string>& command, const fs::path& folder, Recorded recorded) {
    redirect(STDIN_FILENO, "/dev/null");
    redirect(STDOUT_FILENO, folder / "output");
    redirect(STDERR_FILENO, folder / "errors");
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(),
                           [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    try {
        if (recorded != Recorded::no) record_into(folder / "trace", recorded);
        execv(arguments[0], arguments.data());
        std::perror(arguments[0]);
    } catch (const InputError& failure) {
        std::fputs(failure.what(), stderr);
    }
    _exit(127);
}

// For one child, or with -1 for any. Unknown if there is none.
Ending await(pid_t child) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(child, &status, WNOHANG)) <= 0;) {
        if (ended < 0) return {};
        if (std::chrono::steady_clock::now() > deadline) {
            // Not waited for: a process that is stuck in the driver may never go.
            if (child > 0) kill(child, SIGKILL);
            return {.kind = Ending::Kind::running};
        }
        std::this_thread::sleep_for(5ms);
    }
    if (WIFSIGNALED(status)) return {.kind = Ending::Kind::killed, .code = WTERMSIG(status)};
    return {.kind = Ending::Kind::exited, .code = WEXITSTATUS(status)};
}

// The monitor's is the only one.
bool has_log(const fs::path& folder) {
    return std::ranges::any_of(fs::recursive_directory_iterator(folder),
                               [](const auto& entry) { return entry.path().extension() == ".log"; });
}

void read_trace(const fs::path& folder, Trial& trial) {
    Request request;
    request.traces = {folder};
    const OpenTrace trace(request);
    trial.calls = trace.run.calls;
    trial.has_python_frames = std::ranges::any_of(read_events(trace.recording), [&](const Event& event) {
        return event.call.starts_with("threading.") &&
               std::ranges::any_of(trace.run[event.stack].frames, &Frame::is_python);
    });
}

}  // namespace

ScratchFolder::ScratchFolder(const fs::path& parent) {
    std::string name = parent / ".gputrace-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
        throw std::system_error(errno, std::generic_category(), "cannot write to " + parent.string());
    path_ = fs::absolute(name);
}

ScratchFolder::~ScratchFolder() {
    std::error_code error;
    fs::remove_all(path_, error);
}

std::string Trial::failure() const {
    if (!ending.is_over()) return fmt::format("it had not ended after {}", wording::duration(kPatience));
    const std::string& words = output.empty() || ending.kind == Ending::Kind::killed ? errors : output;
    if (ending.kind == Ending::Kind::exited && !words.empty()) return words;
    return fmt::format("it {}{}{}", wording::ending(ending), words.empty() ? "" : ": ", words);
}

Trial try_command(const std::vector<std::string>& command, Recorded recorded) {
    const ScratchFolder folder(fs::temp_directory_path());
    // If it is ignored, the kernel keeps no status.
    std::signal(SIGCHLD, SIG_DFL);
    // The monitor is an orphan. Adopted, it can be waited for before its folder is removed.
    prctl(PR_SET_CHILD_SUBREAPER, recorded == Recorded::with_monitor, 0, 0, 0);
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (child == 0) become(command, folder.path(), recorded);

    Trial trial;
    trial.ending = await(child);
    trial.had_monitor = recorded == Recorded::with_monitor && await(-1).is_clean() && has_log(folder.path());
    trial.output = last_line(folder.path() / "output");
    trial.errors = last_line(folder.path() / "errors");
    if (trial.ending.is_clean() && fs::exists(folder.path() / "trace"))
        read_trace(folder.path() / "trace", trial);
    return trial;
}

}  // namespace gputrace::cli
