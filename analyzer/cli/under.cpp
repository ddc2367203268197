#include "analyzer/cli/under.h"

namespace gputrace::cli {

std::vector<std::string> under_profiler(const std::string&, const std::vector<std::string>& command,
                                        const std::filesystem::path&) {
    return command;
}  // SEAM

}  // namespace gputrace::cli
