#include "analyzer/monitor/mirror.h"

namespace gputrace::monitor {

std::filesystem::path live_folder_of(const std::filesystem::path& run_folder) { return run_folder; }
Mirror::Mirror(const std::filesystem::path&) {}
void Mirror::copy_if_due() {}
void Mirror::copy_now() {}
void Mirror::finish() {}  // SEAM

}  // namespace gputrace::monitor
