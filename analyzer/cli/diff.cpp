#include "analyzer/output/diff.h"

#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/output/text.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

// A trace or a profiler's file.
class Input {
public:
    explicit Input(const Request& request)
        : request_(request),
          profile_(profiles::open_profile(request.traces.at(0), profiles::Depth::with_order)) {
        if (profile_ && (request.rank || request.pid || !request.run.empty()))
            throw InputError(request.traces[0] +
                             " is a profiler's file, in which no run, rank or process can be chosen");
        if (profile_) return;
        trace_.emplace(request);
        details_ = compare::Details(trace_->recording, trace_->run);
    }

    compare::Side side_facing(const Input& other) const {
        if (!trace_) return compare::side_of(profile_.value());
        const Run& run = trace_->run;
        compare::Part part = request_.rank  ? compare::rank_of(run, *request_.rank)
                             : request_.pid ? compare::process_of(run, *request_.pid)
                                            : compare::whole_job(run);
        if (other.profile_) part = compare::as_far_as_profiled(run, part, *other.profile_);
        compare::Side side = compare::side_of(run, details_, part);
        side.blind_spots = output::blind_spots(run);
        if (side.is_of_older_recorder)
            side.blind_spots.emplace_back(
                "an older recorder wrote it, without the sites and order of calls or a list of libraries");
        return side;
    }

private:
    const Request& request_;
    std::optional<profiles::Profile> profile_;
    std::optional<OpenTrace> trace_;
    compare::Details details_;
};

}  // namespace

int diff(std::ostream& stream, const Request& before, const Request& after) {
    Request second = after;
    if (second.traces.empty()) {
        if (!second.rank && !second.pid && second.run.empty())
            throw InputError(
                "diff needs two traces, or one with --runs, --ranks or --pids; see gputrace diff --help");
        second.traces = before.traces;
    }
    const Input a(before);
    const Input b(second);
    const compare::Side side_a = a.side_facing(b);
    const compare::Side side_b = b.side_facing(a);
    const compare::Differences differences = compare::differences_between(side_a, side_b);
    if (before.style.json) {
        output::show_diff_json(stream, differences);
    } else {
        output::show_diff_text(stream, before.style, differences);
    }
    return differences.is_significant() ? kAlarming : kHealthy;
}

}  // namespace gputrace::cli
