// A .nsys-rep, whose format is nsys's own.
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "analyzer/profiles/readers.h"
#include "analyzer/read/input_error.h"

namespace gputrace::profiles {
namespace {

namespace fs = std::filesystem;

struct TemporaryFolder {
    TemporaryFolder() {
        std::string pattern = fs::temp_directory_path() / "gputrace-export-XXXXXX";
        if (mkdtemp(pattern.data()) == nullptr)
            throw InputError(fmt::format("cannot create {}: {}", pattern, std::strerror(errno)));
        path = pattern;
    }
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder() {
        std::error_code ignored;
        fs::remove_all(path, ignored);
    }

    fs::path path;
};

std::string quoted_for_shell(const std::string& word) {
    constexpr const char* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
    if (word.find_first_not_of(kPlain) == std::string::npos) return word;
    std::string quoted = "'";
    for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    return quoted + "'";
}

// Returns its wait status, or -errno.
int run_logging(std::vector<std::string> command, const fs::path& log) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
    // If it is ignored, the kernel keeps no status.
    std::signal(SIGCHLD, SIG_DFL);
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) return -error;
    int status = 0;
    return waitpid(pid, &status, 0) == pid ? status : -errno;
}

std::string start_of(const fs::path& log) {
    std::ifstream file(log);
    std::string text;
    for (std::string word; text.size() < 300 && file >> word;) text += (text.empty() ? "" : " ") + word;
    return text.empty() ? "it gave no reason" : text;
}

}  // namespace

Profile read_nsys_report(const fs::path& report, Depth depth) {
    const TemporaryFolder folder;
    const fs::path exported = folder.path / "export.sqlite";
    const int status =
        run_logging({"nsys", "export", "--type", "sqlite", "--output", exported, fs::absolute(report)},
                    folder.path / "log");
    if (status < 0) {
        throw InputError(fmt::format(
            "{} is a report of nsys, which only nsys can read, and {}. Where it is installed, run `nsys "
            "export --type sqlite --output {} {}` and give that file instead",
            report.string(),
            status == -ENOENT ? "there is no nsys on the PATH"
                              : fmt::format("nsys cannot be run ({})", std::strerror(-status)),
            quoted_for_shell(fs::path(report).replace_extension(".sqlite")), quoted_for_shell(report)));
    }
    std::optional<Profile> profile;
    if (status == 0 && fs::exists(exported)) profile = read_nsys_export(Database(exported, report), depth);
    if (!profile)
        throw InputError(
            fmt::format("nsys could not export {}: {}", report.string(), start_of(folder.path / "log")));
    return *profile;
}

}  // namespace gputrace::profiles
