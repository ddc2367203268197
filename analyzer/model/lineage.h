#pragma once

#include <map>
#include <optional>
#include <utility>

#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {

// Finds the model's threads and processes by the names that the files use for them.
struct Directory {
    std::map<format::ImageId, ProcessId> processes;
    std::map<std::pair<ProcessId, format::ThreadSerial>, ThreadId> threads;

    std::optional<ProcessId> process(format::ImageId image) const {
        const auto found = processes.find(image);
        return found != processes.end() ? std::optional(found->second) : std::nullopt;
    }

    std::optional<ThreadId> thread(ProcessId process, format::ThreadSerial serial) const {
        const auto found = threads.find({process, serial});
        return found != threads.end() ? std::optional(found->second) : std::nullopt;
    }
};

// Works out who started each process, what it became, and how it ended. Each of those is known to a
// different file: the parent's, the next image's, and its own or its reaper's.
void trace_lineage(const read::Recording& recording, const Directory& directory, Run& run);

// The child of `ancestor` that `process` is, or descends from.
std::optional<ProcessId> child_leading_to(const Run& run, ProcessId ancestor, ProcessId process);

}  // namespace gputrace
