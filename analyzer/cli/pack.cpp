#include "analyzer/cli/commands.h"

namespace gputrace::cli {

int pack(const Request&, const std::string&) { return kUnusable; }  // SEAM

}  // namespace gputrace::cli
