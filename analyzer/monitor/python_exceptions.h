// Exceptions in another process's memory.
#pragma once

#include <span>

#include "analyzer/model/sightings.h"
#include "analyzer/monitor/python_objects.h"

namespace gputrace::monitor {

// Its arguments that are strings.
std::string message_of(uint64_t exception, PythonReader& reader, PythonObjects& objects);

// The one that this thread is cleaning up after, and will then raise again.
std::optional<PendingException> pending_exception(PythonReader& reader, PythonObjects& objects,
                                                  uint64_t thread_state,
                                                  const std::vector<PythonFrame>& frames);

// Whether this line is in a `finally`, or in an `except` that goes on to a `raise`. The end of a `with`
// counts too, given the line that raised, unless the whole block is part of handling that.
bool is_in_clean_up(std::span<const std::string> lines, int line, std::optional<int> leaves_block_from = {});

}  // namespace gputrace::monitor
