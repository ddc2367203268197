// One of the two things that are compared, in terms that mean the same in any run.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/call_sites.h"
#include "analyzer/model/cuda_sequence.h"
#include "analyzer/model/libraries.h"
#include "analyzer/profiles/profile.h"

namespace gputrace::compare {

// Equal for one call site wherever the code was loaded, and after lines have moved: the names of the job's
// own functions on the way to it.
std::string site_key(const Stack& stack, const Profiling& profiling);

template <class Amount>
struct AtSite {
    Amount amount{};
    const Stack* stack = nullptr;  // null in a profiler's file
};

struct ThreadCalls {
    struct Step {
        std::string call;
        std::string site;
        int32_t result = 0;
        const Stack* stack = nullptr;
    };

    const CallSequence* sequence = nullptr;
    std::vector<std::optional<Step>> steps;  // as in the sequence; none for those that are not compared
    std::optional<Step> unfinished;          // the call that it was in as the trace ends
    std::string name;                        // "main thread 812"
    std::string role;                        // equal for the threads that do the same job
    bool is_main = false;
};

// Points into the run or profile that it is made from.
struct Side {
    std::string path;
    std::string part;  // "rank 3", if it is not all of the run
    std::string command;
    std::string profiler;
    const profiles::Profile* profile = nullptr;
    std::optional<Ending> ending;
    Time duration{};
    Findings findings;
    std::vector<Library> libraries;
    std::map<std::string, std::set<std::string>> variables;
    std::set<std::string> devices;
    std::map<std::pair<std::string, std::string>, AtSite<CallTotals>> calls;  // by function and site
    std::map<std::pair<LockKind, std::string>, AtSite<Time>> lock_waits;
    std::map<std::pair<Resource, std::string>, AtSite<uint64_t>> peaks;
    std::vector<ThreadCalls> threads;
    bool is_of_older_recorder = false;  // with no sites of calls, order of them, or list of libraries
    std::vector<std::string> blind_spots;
};

// What a trace has beside the model.
struct Details {
    Details() = default;
    Details(const read::Recording& recording, const Run& run)
        : calls(call_sites(recording)),
          sequences(cuda_sequences(recording, run)),
          libraries(libraries_of(recording)) {}

    std::vector<CallSite> calls;
    std::vector<CallSequence> sequences;
    std::vector<std::pair<ProcessId, Library>> libraries;
};

// Some of the job's processes.
struct Part {
    std::string name;
    ProcessId first{};
    std::set<ProcessId> processes;
};

// These throw InputError if the run has no such thing.
Part whole_job(const Run& run);
Part rank_of(const Run& run, int rank);
Part process_of(const Run& run, int32_t pid);

// Without the processes that the profiler did not follow.
Part as_far_as_profiled(const Run& run, Part part, const profiles::Profile& profile);

Side side_of(const Run& run, const Details& details, const Part& part);
Side side_of(const profiles::Profile& profile);

}  // namespace gputrace::compare
