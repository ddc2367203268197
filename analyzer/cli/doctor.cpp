#include "analyzer/cli/commands.h"

namespace gputrace::cli {

int doctor(std::ostream&, const output::Style&) { return kUnusable; }  // SEAM

}  // namespace gputrace::cli
