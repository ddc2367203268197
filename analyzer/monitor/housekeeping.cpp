#include "analyzer/monitor/housekeeping.h"

namespace gputrace::monitor {

Housekeeping::Housekeeping(const std::filesystem::path&) {}
void Housekeeping::notice_end(const std::filesystem::path&) {}
void Housekeeping::tidy_if_due() {}  // SEAM

}  // namespace gputrace::monitor
