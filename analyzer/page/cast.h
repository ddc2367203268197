// The run's threads as the page presents them: their names, their last state, and their part in the verdict.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/diagnoses/finding.h"

namespace gputrace::page {

// Least important first.
enum class Mark { none, victim, cause };
const char* name_of(Mark mark);

class Cast {
public:
    Cast(const Run& run, const Findings& findings);

    // The findings that the pictures explain: the first, and other errors.
    const std::vector<const Finding*>& leading() const { return leading_; }

    // A party's own thread first, and then the others with its stack.
    std::vector<ThreadId> threads_of(const Party& party) const;

    Mark mark(ThreadId thread) const { return marks_[size_t(thread)]; }
    std::optional<int> rank(ProcessId process) const;
    std::string name(ThreadId thread) const;   // "Rank 3, process 812"
    std::string state(ThreadId thread) const;  // "waits for mutex cache_lock"

    // What it is blamed for, if that is something it did earlier: "held the lock at fork".
    std::string deed(ThreadId thread) const;

    // Where it was as the trace ended. Empty if that is unknown.
    const Stack& stack(ThreadId thread) const;

private:
    const Run& run_;
    std::vector<const Finding*> leading_;
    std::multimap<int32_t, ThreadId> by_tid_;
    std::map<ProcessId, int> ranks_;
    std::map<ThreadId, const Dependency*> dependencies_;
    std::vector<Mark> marks_;
    std::map<ThreadId, const Party*> culprits_;
};

}  // namespace gputrace::page
