#include "analyzer/read/jobs.h"

#include <algorithm>
#include <set>

#include "analyzer/read/launcher.h"
#include "analyzer/read/recording.h"

namespace gputrace::read {
namespace {

namespace fs = std::filesystem;

// Launchers wait a quarter of an hour for their peers. The rest is for clocks that disagree.
constexpr uint64_t kLongestRendezvousNs = 3600 * uint64_t{1'000'000'000};

// What a run folder, or several together, has of a job.
struct Share {
    std::string id;
    uint64_t started_ns = 0;
    std::optional<Launched> launch;
    std::set<int> ranks;
    std::map<uint64_t, std::set<int>> communicators;  // the ranks that it has of each
};

struct Candidate {
    size_t trace;
    DatedRun run;
    size_t job = 0;
};

void add_image(const fs::path& path, Share& share) {
    Image image{ImageFile::skim(path), nullptr, {}, false, std::nullopt};
    image.file.communicators.for_each([&](const format::CommunicatorRecord& record) {
        if (record.time != 0 && record.origin == format::CommunicatorOrigin::unique_id && record.size > 1)
            share.communicators[record.name].insert(record.rank);
    });
    const std::optional<Launched> launch =
        launched_as(parse_variables(image.text(image.file.header.environment)));
    if (!launch || (share.launch && share.launch->precedence < launch->precedence)) return;
    if (share.launch && share.launch->precedence != launch->precedence) share.ranks.clear();
    share.launch = launch;
    share.ranks.insert(launch->rank);
}

Share share_of(const DatedRun& run) {
    const RunFolder folder = open_run(run.path);
    Share share{folder.id, run.started_ns, {}, {}, {}};
    for (const fs::path& path : folder.images) {
        try {
            add_image(path, share);
        } catch (const DamagedFile&) {  // NOLINT(bugprone-empty-catch): reported if the run is loaded
        }
    }
    return share;
}

bool overlap(const std::set<int>& few, const std::set<int>& many) {
    return std::ranges::any_of(few, [&](int rank) { return many.contains(rank); });
}

// A job that is run again has the same variables, but then its ranks are there twice.
bool belongs_to(const Share& part, const Share& job) {
    if (part.id == job.id) return true;
    bool has_common = false;
    for (const auto& [name, ranks] : part.communicators) {
        const auto theirs = job.communicators.find(name);
        if (theirs != job.communicators.end() && overlap(ranks, theirs->second)) return false;
        has_common = has_common || theirs != job.communicators.end();
    }
    if (has_common) return true;
    if (!part.launch || !job.launch || part.launch->job != job.launch->job || overlap(part.ranks, job.ranks))
        return false;
    if (part.launch->is_job_unique) return true;
    const uint64_t apart =
        std::max(part.started_ns, job.started_ns) - std::min(part.started_ns, job.started_ns);
    return apart <= kLongestRendezvousNs && (part.communicators.empty() || job.communicators.empty());
}

// Newest first, so that each host's last run meets the others' last, whatever their clocks say.
void group_into_jobs(std::vector<Candidate>& candidates) {
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::run);
    if (candidates.size() == 1) return;
    std::vector<Share> jobs;
    for (Candidate& candidate : candidates) {
        Share part = share_of(candidate.run);
        const auto job =
            std::ranges::find_if(jobs, [&](const Share& other) { return belongs_to(part, other); });
        candidate.job = size_t(job - jobs.begin());
        if (job == jobs.end()) {
            jobs.push_back(std::move(part));
            continue;
        }
        if (!job->launch) job->launch = part.launch;
        job->ranks.merge(part.ranks);
        for (auto& entry : part.communicators) job->communicators[entry.first].merge(entry.second);
    }
}

}  // namespace

std::vector<RunFolder> choose_job(const std::vector<fs::path>& traces, const std::string& id) {
    std::vector<Candidate> candidates;
    std::set<fs::path> seen;
    for (size_t i = 0; i < traces.size(); ++i) {
        for (DatedRun& run : runs_of(traces[i])) {
            if (seen.insert(fs::weakly_canonical(run.path)).second) candidates.push_back({i, std::move(run)});
        }
    }
    group_into_jobs(candidates);
    std::ranges::stable_sort(candidates, {}, &Candidate::trace);
    const auto is_wanted = [&](const Candidate& candidate) {
        return id.empty() || has_id(candidate.run.path, id);
    };
    // This throws, and says which runs there are.
    if (std::ranges::none_of(candidates, is_wanted)) choose_run(traces[0], id);

    std::set<size_t> chosen;
    std::set<size_t> passed_over;
    for (auto first = candidates.begin(); first != candidates.end();) {
        const auto last = std::find_if(first, candidates.end(),
                                       [&](const Candidate& one) { return one.trace != first->trace; });
        const bool has_part =
            std::any_of(first, last, [&](const Candidate& one) { return chosen.contains(one.job); });
        const auto newest = std::find_if(first, last, is_wanted);
        if (!has_part && newest != last && !passed_over.contains(newest->job)) chosen.insert(newest->job);
        for (; first != last; ++first) passed_over.insert(first->job);
    }
    std::vector<RunFolder> folders;
    std::vector<std::string> others;
    std::set<size_t> listed;
    for (const Candidate& candidate : candidates) {
        if (chosen.contains(candidate.job)) {
            folders.push_back(open_run(candidate.run.path));
        } else if (listed.insert(candidate.job).second) {
            others.push_back(id_of(candidate.run.path));
        }
    }
    folders[0].other_runs = std::move(others);
    return folders;
}

}  // namespace gputrace::read
