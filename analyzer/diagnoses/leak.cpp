// Call sites that hold more and more. What is merely left at the end is a note: pools never free.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/diagnoses/holdings.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/model_phase.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

const char* kind_of_leak(Resource resource) {
    switch (resource) {
        case Resource::device_memory: return "device-memory-leak";
        case Resource::tensor: return "tensor-leak";
        case Resource::pinned_memory: return "pinned-memory-leak";
        case Resource::thread: return "thread-leak";
        case Resource::host_memory: return "host-memory-leak";
        case Resource::shared_memory: return "shared-memory-leak";
        case Resource::mapping: return "mapping-leak";
        case Resource::descriptor: return "descriptor-leak";
        case Resource::child_process: return "process-leak";
        default: return "handle-leak";
    }
}

bool is_library_handle(Resource resource) {
    return resource == Resource::cublas_handle || resource == Resource::cublaslt_handle ||
           resource == Resource::cudnn_handle;
}

// A child's pipes, or the object around a segment.
bool is_bookkeeping(const Site& part, const Site& whole) {
    return whole.resource == Resource::child_process ||
           (whole.resource == Resource::shared_memory && part.resource == Resource::host_memory);
}

bool is_blamed(const Findings& earlier, const Stack& stack, Resource resource) {
    return blames(earlier, stack) ||
           (is_of_the_host(resource) && std::ranges::any_of(earlier, [&](const Finding& finding) {
                return finding.severity == Severity::error &&
                       std::ranges::any_of(finding.culprits, [&](const Party& culprit) {
                           return (culprit.bytes || culprit.count) &&
                                  have_one_call_site(culprit.stack, stack);
                       });
            }));
}

// Whether `part` only grows because `whole` does: it was acquired inside the call that made a library's
// handle, or is the pool that tensors are cut from.
bool is_part_of(const Run& run, const Site& part, const Site& whole) {
    if (part.stack.process != whole.stack.process || part.resource == whole.resource) return false;
    // What the user's line also takes of the host, to keep track of the real thing.
    if (is_of_the_host(part.resource) && (!is_of_the_host(whole.resource) || is_bookkeeping(part, whole)) &&
        have_one_call_site(run[part.stack], run[whole.stack]))
        return true;
    if (whole.resource == Resource::tensor) return part.device == whole.device && is_pool_segment(run, part);
    return is_library_handle(whole.resource) &&
           run[part.stack].signature().ends_with(run[whole.stack].signature());
}

// A list of losses grows for ever too.
bool is_harmless(const Timeline& timeline) {
    constexpr uint64_t kSmallestBlock = 512;  // of PyTorch's
    const Site& site = timeline.site;
    const bool is_a_few_scalars = site.resource == Resource::tensor && site.live_count < 100 &&
                                  site.live == kSmallestBlock * site.live_count;
    return is_a_few_scalars ||
           ((site.resource == Resource::host_memory || site.resource == Resource::tensor) &&
            timeline.time_to_ceiling() > std::chrono::days(30));
}

// Then each of many callers may have acquired one.
bool may_be_many_sites(const Run& run, const Site& site) {
    const Stack& stack = run[site.stack];
    return run.has_lost(format::Loss::callers) && stack.is_cut_short &&
           std::ranges::count(stack.frames, false, &Frame::is_inlined) <= 2 * ptrdiff_t{format::kFewFrames};
}

std::string forecast(const Timeline& timeline) {
    const std::optional<Time> left = timeline.time_to_ceiling();
    if (!left || *left == Time{}) return fmt::format(" It gains {}.", rate_of(timeline));
    return fmt::format(" At {}, it reaches {} in {}.", rate_of(timeline), timeline.ceiling->name,
                       wording::duration(*left));
}

// The thread that receives a pool's results has none of the program's lines to show.
void blame_pools(const Run& run, const Site& site, Finding& finding) {
    if (!is_in_pool(run[site.stack], PoolPart::result_thread) || has_own_frames(run[site.stack])) return;
    finding.advice =
        "These are a pool's results. imap does not wait for its consumer: submit the tasks a few at a time, "
        "and keep only what is needed of each result.";
    for (const Thread& thread : run.threads) {
        if (thread.process == site.stack.process && thread.creator && thread.created < site.first &&
            thread.ended.value_or(Time::max()) > site.last_rise &&
            is_in_pool(run[thread.creation_stack], PoolPart::making)) {
            finding.blame(party(run, *thread.creator, "made a pool here", thread.creation_stack));
            return;
        }
    }
}

Finding explain_growth(const Run& run, const Timeline& timeline, const std::vector<const Site*>& growing) {
    const Site& site = timeline.site;
    std::string extent = extent_of(run, site, site.live, site.live_count,
                                   timeline.is_before_teardown ? site.last_rise : timeline.end);
    uint64_t own_memory = 0;
    for (const Site* other : growing) {
        if (is_library_handle(site.resource) && other->resource == Resource::device_memory &&
            is_part_of(run, *other, site))
            own_memory += other->live;
    }
    if (own_memory != 0) extent += " with " + wording::amount(Resource::device_memory, own_memory);

    Finding finding{
        kind_of_leak(site.resource),
        is_harmless(timeline) || may_be_many_sites(run, site) ? Severity::note : Severity::warning,
        fmt::format("Leak: {} holds {}, after growing steadily for {}, and was still growing at the end.{}",
                    wording::place_past_helpers(run, site.stack), extent,
                    wording::duration(timeline.growing_time()), forecast(timeline)),
        leak_advice(run, site),
        {},
        {}};
    if (is_pool_segment(run, site)) {
        finding.advice =
            "PyTorch's cache grows though no site keeps its tensors, as it does when sizes keep changing: "
            "try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
    }
    finding.blame(holder_party(run, site, "holds " + extent, site.live, site.live_count));
    if (own_memory != 0) finding.culprits[0].bytes = own_memory;
    blame_pools(run, site, finding);
    return finding;
}

// The thread that began an OpenMP region has its callers on its stack, and the others have none.
bool has_callers_of_region(const Stack& stack) {
    return has_own_frames({{std::ranges::find_if(stack.frames, is_in_openmp), stack.frames.end()}});
}

bool are_of_one_team(const Stack& a, const Stack& b) {
    const auto inside_region = [](const Stack& stack) {
        const auto runtime = std::ranges::find_if(stack.frames, is_in_openmp);
        return runtime != stack.frames.end() ? Stack{{stack.frames.begin(), runtime}}.signature() : "";
    };
    return !inside_region(a).empty() && inside_region(a) == inside_region(b) &&
           !(has_callers_of_region(a) && has_callers_of_region(b));
}

// One line of the user's, such as the making of a pool, can open descriptors or start threads in several
// places of a library. They are added up only here: the sum would pass for growth while a pool starts.
std::vector<Timeline> growing_by_line(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::vector<Timeline> lines;
    for (const Timeline& timeline : evidence.timelines) {
        if (!timeline.is_growing) break;
        const Site& site = timeline.site;
        const bool is_added_up = site.resource == Resource::descriptor || site.resource == Resource::thread;
        const auto same = std::ranges::find_if(lines, [&](const Timeline& line) {
            const Stack& theirs = run[line.site.stack];
            const Stack& own = run[site.stack];
            return line.site.resource == site.resource && line.site.device == site.device &&
                   line.site.stack.process == site.stack.process &&
                   ((is_added_up && signature_of_line(theirs) == signature_of_line(own)) ||
                    are_of_one_team(theirs, own));
        });
        if (same == lines.end()) {
            lines.push_back(timeline);
            continue;
        }
        if (!has_callers_of_region(run[same->site.stack]) && has_callers_of_region(run[site.stack]))
            same->site.stack = site.stack;
        same->site.live += site.live;
        same->site.live_count += site.live_count;
        if (same->ceiling) same->ceiling->level += site.live;
    }
    return lines;
}

// A graph that is kept holds tensors from every line of a model.
bool is_activation(const Run& run, const Site& site) {
    return site.resource == Resource::tensor && model_phase(run[site.stack]) == ModelPhase::forward;
}

// They are one leak, and `finding` tells the largest.
void add_activations(const Run& run, const std::vector<const Timeline*>& others, Finding& finding) {
    uint64_t bytes = 0;
    for (const Timeline* timeline : others) {
        const Site& site = timeline->site;
        bytes += site.live;
        const std::string extent = extent_of(run, site, site.live, site.live_count, timeline->end);
        finding.blame(holder_party(run, site, "holds " + extent, site.live, site.live_count));
    }
    if (!others.empty()) {
        finding.summary += fmt::format(" It grows along with {} of the forward pass, with {} more.",
                                       wording::counted(others.size(), "other site"), wording::bytes(bytes));
    }
}

// That verdict has the largest of them.
bool has_run_out_of_memory(const Findings& earlier, ProcessId process) {
    return std::ranges::any_of(earlier, [&](const Finding& finding) {
        return finding.kind == "out-of-memory" && finding.severity == Severity::error &&
               std::ranges::any_of(finding.culprits, [&](const Party& culprit) {
                   return culprit.bytes && culprit.process == process;
               });
    });
}

// It was loading a model, on a device that others had filled.
bool was_cut_short(const Evidence& evidence, const Site& site) {
    const auto is_others_fault = [&](const Finding& finding) {
        return finding.kind == "out-of-memory" && finding.severity == Severity::error &&
               finding.culprits.empty() && finding.victims[0].process == site.stack.process;
    };
    return site.device && is_measured_in_bytes(site.resource) && !takes_turns(site) &&
           !has_grown_amid_work(evidence.run, site) && std::ranges::any_of(evidence.earlier, is_others_fault);
}

// What one trial left was gone before the next began.
uint64_t most_at_one_time(const Run& run, const std::map<ProcessId, uint64_t>& amounts) {
    std::map<Time, uint64_t> changes;
    for (const auto& [process, amount] : amounts) {
        changes[run[process].started] += amount;
        changes[std::max(run[process].ending.time, run[process].started + Time(1))] -= amount;
    }
    uint64_t level = 0;
    uint64_t most = 0;
    for (const auto& change : changes) most = std::max(most, level += change.second);
    return most;
}

void note_growth_until_idle(const Evidence& evidence, Findings& findings) {
    const Run& run = evidence.run;
    for (const Timeline& timeline : evidence.timelines) {
        const Site& site = timeline.site;
        if (!timeline.grew_until_idle || is_pool_segment(run, site) || is_coarsely_sampled(run, site))
            continue;
        // Python may have freed it at exit.
        const std::string extent = extent_of(run, site, site.peak, site.count_at_peak, site.last_rise);
        Finding note{kind_of_leak(site.resource),
                     Severity::note,
                     fmt::format("Possible leak: {} grew to {}, for as long as the job had work. "
                                 "If each request adds to it, that is a leak.",
                                 wording::place_past_helpers(run, site.stack), extent),
                     leak_advice(run, site),
                     {},
                     {}};
        note.blame(holder_party(run, site, "held " + extent, site.peak, site.count_at_peak));
        return findings.push_back(std::move(note));
    }
}

void note_what_is_left(const Evidence& evidence, Findings& findings) {
    Finding note{"memory-left-at-exit",
                 Severity::note,
                 "",
                 "That is normal for pools and caches. `gputrace leaks` shows each site over time.",
                 {},
                 {}};
    std::map<ProcessId, uint64_t> left;
    for (const Timeline& timeline : evidence.timelines) {
        const Site& site = timeline.site;
        const bool has_exited = evidence.run[site.stack.process].ending.is_clean();
        if (timeline.is_growing || site.resource != Resource::device_memory || site.live == 0 ||
            !has_exited || site.stack.id == format::StackId::none)
            continue;
        left[site.stack.process] += site.live;
        if (note.culprits.size() < 3)
            note.blame(site_party(evidence.run, site, "holds " + wording::bytes(site.live), site.live,
                                  site.live_count));
    }
    const uint64_t bytes = most_at_one_time(evidence.run, left);
    note.summary = fmt::format("{} was still allocated at exit, and was not growing.",
                               wording::amount(Resource::device_memory, bytes));
    if (bytes != 0) findings.push_back(std::move(note));
}

}  // namespace

const char* leak_advice(Resource resource) {
    switch (resource) {
        case Resource::tensor:
            return "Something keeps these tensors from every step, often with their graphs: keep loss.item() "
                   "or tensor.detach().cpu() instead.";
        case Resource::device_memory:
        case Resource::pinned_memory:
            return "Free these allocations when each step is done with them, or allocate once and reuse.";
        case Resource::thread:
            return "Stop and join each thread when its work is done, or keep a pool: each holds its stack "
                   "until then.";
        case Resource::host_memory:
        case Resource::mapped_memory:
            return "Something keeps this memory from every step: free it, bound the list or cache that it "
                   "goes into, or build it once outside the loop.";
        case Resource::shared_memory: return "Unmap and unlink each segment when it is done with.";
        case Resource::mapping: return "Unmap each of these when it is done with, or map once and reuse.";
        case Resource::descriptor: return "Close each of these when it is done with.";
        case Resource::child_process:
            return "Wait for each child when its work is done, or keep a pool: one that has ended counts "
                   "until then.";
        default:
            return "Create these once and reuse them, or destroy each when it is done with: they hold device "
                   "memory.";
    }
}

std::string leak_advice(const Run& run, const Site& site) {
    const bool may_be_a_batch =
        (site.resource == Resource::descriptor || site.resource == Resource::shared_memory) &&
        std::ranges::any_of(run[site.stack].frames, [](const Frame& frame) {
            return frame.is_in("/torch/multiprocessing/reductions.py");
        });
    return may_be_a_batch
               ? "A tensor from another process, such as a DataLoader's batch, keeps a descriptor and its "
                 "shared memory: keep a clone() instead."
               : leak_advice(site.resource);
}

Findings find_leaks(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::vector<const Site*> growing;
    for (const Timeline& timeline : evidence.timelines) {
        if (timeline.is_growing) growing.push_back(&timeline.site);
    }
    const std::vector<Timeline> lines = growing_by_line(evidence);
    std::map<ProcessId, std::vector<const Timeline*>> activations;
    Findings findings;
    for (const Timeline& timeline : lines) {
        const Site& site = timeline.site;
        const bool is_part =
            std::ranges::any_of(growing, [&](const Site* whole) { return is_part_of(run, site, *whole); });
        if (is_part || is_coarsely_sampled(run, site) ||
            is_blamed(evidence.earlier, run[site.stack], site.resource) || was_cut_short(evidence, site))
            continue;
        if (is_activation(run, site)) {
            activations[site.stack.process].push_back(&timeline);
        } else {
            add_or_merge(findings, explain_growth(run, timeline, growing));
        }
    }
    for (auto& [process, timelines] : activations) {
        if (has_run_out_of_memory(evidence.earlier, process)) continue;
        std::ranges::stable_sort(timelines, std::greater(),
                                 [](const Timeline* timeline) { return timeline->site.live; });
        Finding finding = explain_growth(run, *timelines[0], growing);
        add_activations(run, {timelines.begin() + 1, timelines.end()}, finding);
        add_or_merge(findings, std::move(finding));
    }
    if (findings.empty()) note_growth_until_idle(evidence, findings);
    note_what_is_left(evidence, findings);
    return findings;
}

}  // namespace gputrace
