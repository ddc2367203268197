#include "analyzer/cli/under.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <sstream>

#include "analyzer/cli/program_file.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

bool has_option(const Words& words, const std::string& brief, const std::string& full) {
    return std::ranges::any_of(
        words, [&](const std::string& word) { return word.starts_with(brief) || word.starts_with(full); });
}

// Beside the run's folder, which only the shim may create. Both profilers expand % in the name.
std::string output_beside(const fs::path& run_folder, const char* suffix) {
    const fs::path trace = fs::absolute(run_folder).parent_path();
    std::error_code error;
    if (fs::create_directories(trace, error)) fs::permissions(trace, fs::perms::owner_all, error);
    if (error) throw InputError(fmt::format("cannot create {}: {}", trace.string(), error.message()));
    std::string pattern;
    for (const char c : (trace / run_folder.filename()).string())
        pattern += c == '%' ? "%%" : std::string(1, c);
    return pattern + suffix;
}

// Handed to the job alone, the shim stays out of nsys's dozen processes, whose polling would look like
// progress. nsys splits that option at commas.
void preload_job_only(Words& words) {
    const char* preload = std::getenv("LD_PRELOAD");
    if (preload == nullptr || std::strchr(preload, ',') != nullptr || has_option(words, "-e", "--env-var"))
        return;
    words.push_back(fmt::format("--env-var=LD_PRELOAD={}", preload));
    unsetenv("LD_PRELOAD");
}

}  // namespace

Words under_profiler(const std::string& profiler, const Words& command, const fs::path& run_folder) {
    std::istringstream text(profiler);
    Words words{std::istream_iterator<std::string>(text), {}};
    const std::string name = words.empty() ? "" : fs::path(words[0]).filename().string();
    if (name != "nsys" && name != "nvprof")
        throw InputError(
            fmt::format("--under takes nsys or nvprof, or a path to one, and not '{}'", profiler));
    if (!find_program(words[0])) {
        throw InputError(fmt::format(
            "cannot find {}: put it on the PATH, or give its path, as in --under /usr/local/cuda/bin/{}",
            words[0], name));
    }
    if (name == "nsys") {
        if (words.size() == 1 || words[1] != "profile") words.insert(words.begin() + 1, "profile");
        if (!has_option(words, "-o", "--output"))
            words.push_back("--output=" + output_beside(run_folder, ".nsys-rep"));
        preload_job_only(words);
    } else if (!has_option(words, "-o", "--export-profile")) {
        // nvprof keeps the shim: its exit status does not say how the job ended, and its own trace does.
        const bool has_many = has_option(words, "--profile-child-processes", "--profile-all-processes");
        words.insert(words.end(),
                     {"--export-profile", output_beside(run_folder, has_many ? "-%p.nvvp" : ".nvvp")});
    }
    words.insert(words.end(), command.begin(), command.end());
    return words;
}

}  // namespace gputrace::cli
