#include "analyzer/cli/commands.h"

namespace gputrace::cli {

int diff(std::ostream&, const Request&, const Request&) { return kUnusable; }  // SEAM

}  // namespace gputrace::cli
