#include "analyzer/monitor/monitor.h"

namespace gputrace::monitor {

void ask_for_snapshot(const std::filesystem::path&) {}  // SEAM

}  // namespace gputrace::monitor
