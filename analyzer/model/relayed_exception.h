// A DataLoader and torch.multiprocessing.spawn catch a worker's exception, and raise one in the parent
// whose message is the worker's traceback.
#pragma once

#include <optional>
#include <string_view>

#include "analyzer/model/run.h"

namespace gputrace {

// The last traceback in the message, if it has one.
std::optional<RelayedException> relayed_exception(std::string_view message);

}  // namespace gputrace
