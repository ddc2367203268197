// A fault that the program's handler has neither mended nor died of. The recorder writes nothing for one.
#pragma once

#include "analyzer/monitor/subject.h"

namespace gputrace::monitor {

// The one whose handler the thread waits in, or that it meets again each time the handler returns.
std::optional<HandledFault> handled_fault(const Subject& subject, Instruments& instruments);

}  // namespace gputrace::monitor
