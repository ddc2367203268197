#include "analyzer/model/rank_wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/model/doings.h"
#include "analyzer/model/holdups.h"
#include "analyzer/model/wording.h"

namespace gputrace::wording {
namespace {

struct DataType {
    const char* name;
    uint64_t bytes;
};

constexpr DataType kTypes[] = {{"int8", 1},    {"uint8", 1},    {"int32", 4},       {"uint32", 4},
                               {"int64", 8},   {"uint64", 8},   {"float16", 2},     {"float32", 4},
                               {"float64", 8}, {"bfloat16", 2}, {"float8_e4m3", 1}, {"float8_e5m2", 1}};

std::string with_article(const std::string& noun) { return (noun[0] == 'a' ? "an " : "a ") + noun; }

std::string activity_of(const Run& run, const Thread& thread) {
    if (thread.sighting && thread.sighting->activity == Activity::stopped)
        return "is stopped by a signal or a debugger";
    // Its stack is the snapshot's, which a later wait does not go with.
    const bool has_waited_since = thread.wait && thread.sighting &&
                                  thread.sighting->activity == Activity::computing &&
                                  thread.wait->since > run.watch.seen;
    if (thread.wait && !has_waited_since)
        return thread.wait->kind == WaitKind::device ? "is inside " + thread.wait->call : wait(run, thread);
    if (!thread.sighting) return "is running";
    switch (thread.sighting->activity) {
        case Activity::polling: return "sleeps and polls";
        case Activity::spinning: return "spins";
        case Activity::computing: return "is computing";
        default: break;
    }
    const std::string& call = thread.sighting->system_call;
    return call.empty() ? "is blocked" : "is blocked in " + call + "()";
}

}  // namespace

Subject ranks(const std::vector<int>& numbers) {
    const bool is_plural = std::set(numbers.begin(), numbers.end()).size() > 1;
    return {(is_plural ? "ranks " : "rank ") + as_ranges(numbers), is_plural};
}

Subject ranks(const Run& run, const std::vector<Peer>& peers) {
    const bool are_numbered = !run.ranks.source.empty() && std::ranges::all_of(peers, [](const Peer& peer) {
        return peer.rank.has_value();
    });
    std::vector<int> numbers;
    numbers.reserve(peers.size());
    for (const Peer& peer : peers)
        numbers.push_back(are_numbered ? *peer.rank : run[run[peer.thread].process].pid);
    if (are_numbered) return ranks(numbers);
    const bool is_plural = ranks(numbers).is_plural;
    return {(is_plural ? "processes " : "process ") + as_ranges(numbers), is_plural};
}

Subject missing_ranks(const Run& run, const Communicator& communicator, const std::vector<int>& numbers) {
    Subject subject = ranks(numbers);
    if (!has_ranks_of_job(run, communicator)) subject.name = "that communicator's " + subject.name;
    return subject;
}

std::string operation(Operation operation) {
    constexpr const char* kNames[] = {"all-reduce",     "broadcast",  "reduce", "all-gather",
                                      "reduce-scatter", "all-to-all", "gather", "scatter",
                                      "split",          "send",       "receive"};
    return kNames[size_t(operation) - 1];
}

std::string position(uint64_t number) {
    std::string digits = std::to_string(number);
    for (size_t at = digits.size(); at > 3;) digits.insert(at -= 3, ",");
    return digits;
}

std::string nccl_error(int code) {
    constexpr const char* kMeanings[] = {"a CUDA error",        "a system error", "an internal error",
                                         "an invalid argument", "invalid usage",  "a remote error"};
    return code >= 1 && code <= 6 ? fmt::format("{} (NCCL error {})", kMeanings[code - 1], code)
                                  : fmt::format("NCCL error {}", code);
}

std::string call(const Run& run, const Communicator& communicator, const CollectiveCall* call) {
    if (call == nullptr) return fmt::format("the creation of a communicator of {} ranks", communicator.size);
    std::string text = operation(call->operation) + " " + position(call->position);
    if (call->is_point_to_point()) {
        const auto peer = communicator.members.find(call->peer);
        text += call->operation == Operation::send ? " to " : " from ";
        text += peer != communicator.members.end() && communicator.are_ranks_known
                    ? ranks(run, {peer->second.peer}).name
                    : missing_ranks(run, communicator, {call->peer}).name;
    }
    return communicator.name.empty() ? text : text + " of " + communicator.name;
}

uint64_t bytes_of(const CollectiveCall& call) {
    return call.count * (call.type < std::size(kTypes) ? kTypes[call.type].bytes : 1);
}

std::string shape(const CollectiveCall& call) {
    std::string text = with_article(operation(call.operation));
    if (call.operation == Operation::split) return text;
    constexpr const char* kReductions[] = {"", " (product)", " (max)", " (min)", " (average)", " (custom)"};
    text += kReductions[std::min(call.reduction, format::kCustomReduction)];
    text += fmt::format(
        " of {} {}", position(call.count),
        call.type < std::size(kTypes) ? kTypes[call.type].name : fmt::format("of type {}", call.type));
    const bool is_rooted = call.operation == Operation::broadcast || call.operation == Operation::reduce ||
                           call.operation == Operation::gather || call.operation == Operation::scatter;
    return is_rooted ? fmt::format("{} with root {}", text, call.peer) : text;
}

std::string doing(const Run& run, const RankActivity& activity, const Peer& peer) {
    const ThreadId id = activity.thread(peer);
    const Ending& end = activity.process(peer).ending;
    if (run[id].ended && !end.is_over()) return "has ended its thread";
    if (!is_seen_stuck(run[id]) && end.is_over())
        return end.by_oom_killer ? "was ended by the OOM killer" : ending(end);
    if (!run[id].sighting && !run[id].wait && end.kind == Ending::Kind::unknown)
        return "was in no recorded call";
    const Stack& stack = run[stack_seen(run, id)];
    const std::string collective = collective_call(stack);
    const std::string text = collective.empty() ? activity_of(run, run[id]) : "is inside " + collective;
    return stack.frames.empty() ? text : text + " in " + place(stack);
}

}  // namespace gputrace::wording
