#include "analyzer/cli/commands.h"

namespace gputrace::cli {

int monitor(const std::string&) { return kUnusable; }  // SEAM

}  // namespace gputrace::cli
