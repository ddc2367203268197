#include "analyzer/model/communicators.h"

#include <algorithm>
#include <tuple>

#include "analyzer/read/recording.h"

namespace gputrace {
namespace {

using format::CommunicatorId;
using format::CommunicatorOrigin;
using format::CommunicatorRecord;

constexpr int kMostRanks = 1 << 20;

// One record, with its operations.
struct Part {
    const CommunicatorRecord* record;
    Member member;
    std::vector<Part*> children;
};

class ThreadFinder {
public:
    explicit ThreadFinder(const Run& run) : run_(run) {
        for (size_t i = 0; i < run.threads.size(); ++i)
            threads_[{run.threads[i].process, run.threads[i].tid}] = ThreadId(i);
    }

    // The record of a thread that ended long ago is gone.
    std::optional<ThreadId> operator()(ProcessId process, int32_t tid) const {
        const auto found = threads_.find({process, tid});
        return found != threads_.end() ? found->second : run_[process].main_thread;
    }

private:
    const Run& run_;
    std::map<std::pair<ProcessId, int32_t>, ThreadId> threads_;
};

bool is_valid(const CommunicatorRecord& record) {
    if (record.time == 0 || record.state < CommunicatorState::creating ||
        record.state > CommunicatorState::aborted)
        return false;
    if (record.origin != CommunicatorOrigin::unique_id) return record.parent < record.id;
    return record.rank >= 0 && record.rank < record.size && record.size <= kMostRanks;
}

void add_call(Part& part, const CollectiveCall& call) {
    Member& member = part.member;
    if (call.error != 0) {
        if (!member.refused || member.refused->time < call.time) member.refused = call;
    } else if (call.batch == part.record->open_batch) {
        if (!member.unlaunched || member.unlaunched->time > call.time) member.unlaunched = call;
    } else {
        Channel& channel = call.operation == Operation::send      ? member.sends[call.peer]
                           : call.operation == Operation::receive ? member.receives[call.peer]
                                                                  : member.collectives;
        channel.calls.push_back(call);
    }
}

void put_in_order(Member& member) {
    const auto sort = [](Channel& channel) {
        std::ranges::sort(channel.calls, {}, &CollectiveCall::position);
        const auto is_copy = [](const auto& a, const auto& b) { return a.position == b.position; };
        channel.calls.erase(std::unique(channel.calls.begin(), channel.calls.end(), is_copy),
                            channel.calls.end());
        channel.calls.shrink_to_fit();
    };
    sort(member.collectives);
    for (auto& entry : member.sends) sort(entry.second);
    for (auto& entry : member.receives) sort(entry.second);
    const CollectiveCall* last = member.last_call();
    if (last == nullptr) return;
    member.peer.thread = last->thread;
    if (member.refused && member.refused->time < last->time) member.refused.reset();
}

// Returns a time by which all whose records have been used again had been created.
Time read_parts(const read::Image& image, ProcessId process, const ThreadFinder& thread_of,
                std::deque<Part>& parts) {
    std::map<CommunicatorId, const CommunicatorRecord*> records;
    image.file.communicators.for_each([&](const CommunicatorRecord& record) {
        if (is_valid(record)) records.emplace(record.id, &record);
    });
    std::map<CommunicatorId, Part*> own;
    Time lost_until = Time::min();
    for (const auto& entry : records) {
        const CommunicatorRecord& record = *entry.second;
        const auto id = uint32_t(record.id);
        if (id > 1 && records.size() > format::kEndedCommunicatorsKept &&
            !records.contains(CommunicatorId(id - 1)) &&
            uint32_t(records.rbegin()->first) - id >= format::kEndedCommunicatorsKept)
            lost_until = Time(image.clock.time(record.time));
        const std::optional<ThreadId> thread = thread_of(process, record.tid);
        if (!thread) continue;
        Part& part = parts.emplace_back(Part{&record, {}, {}});
        Member& member = part.member;
        member.peer.thread = *thread;
        member.process = process;
        member.device = record.device;
        member.state = record.state;
        member.error = record.error;
        member.created = Time(image.clock.time(record.time));
        member.ended = Time(image.clock.time(record.ended));
        member.creation_stack = {process, record.stack};
        member.end_stack = {process, record.end_stack};
        member.captured = record.captured;
        if (record.origin != CommunicatorOrigin::unique_id && own.contains(record.parent))
            own[record.parent]->children.push_back(&part);
        own.emplace(record.id, &part);
    }
    image.file.collectives.for_each([&](const format::CollectiveRecord& record) {
        const auto owner = own.find(record.communicator);
        if (record.time == 0 || owner == own.end() || record.operation < Operation::all_reduce ||
            record.operation > Operation::receive || record.position == 0)
            return;
        add_call(*owner->second, {record.operation, record.type, record.reduction, record.error, record.peer,
                                  record.position, record.count, record.stream, record.batch,
                                  thread_of(process, record.tid).value_or(owner->second->member.peer.thread),
                                  StackRef{process, record.stack}, Time(image.clock.time(record.time)),
                                  Time(image.clock.duration(record.blocked))});
    });
    for (const auto& entry : own) put_in_order(entry.second->member);
    return lost_until;
}

struct Joined {
    int size = 0;
    std::map<int, Part*> parts;
    bool is_derived = false;
    bool are_ranks_known = true;
};

// A name can come again: NCCL_COMM_ID gives all communicators one id. Then each rank's n-th belong together.
std::deque<Joined> join_by_unique_id(std::deque<Part>& parts) {
    std::deque<Joined> joined;
    std::map<std::tuple<uint64_t, int, int>, size_t> uses;
    std::map<std::tuple<uint64_t, int, size_t>, Joined*> by_name;
    for (Part& part : parts) {
        const CommunicatorRecord& record = *part.record;
        if (record.origin != CommunicatorOrigin::unique_id) continue;
        Joined*& whole = by_name[{record.name, record.size, uses[{record.name, record.size, record.rank}]++}];
        if (whole == nullptr) whole = &joined.emplace_back(Joined{record.size, {}});
        whole->parts.emplace(record.rank, &part);
    }
    return joined;
}

void add_derived(const Joined& parent, Time lost_until, std::deque<Joined>& joined) {
    std::map<std::pair<uint64_t, size_t>, std::vector<Part*>> families;
    for (const auto& entry : parent.parts) {
        std::map<uint64_t, size_t> uses;
        for (Part* child : entry.second->children)
            families[{child->record->name, uses[child->record->name]++}].push_back(child);
    }
    for (auto& entry : families) {
        std::vector<Part*>& family = entry.second;
        std::ranges::stable_sort(family, {}, [](const Part* part) { return part->record->rank; });
        Joined& child = joined.emplace_back(Joined{
            int(family.size()), {}, true, parent.are_ranks_known && int(parent.parts.size()) == parent.size});
        if (std::ranges::any_of(family, [&](const Part* part) { return part->member.created <= lost_until; }))
            child.are_ranks_known = false;
        for (size_t rank = 0; rank < family.size(); ++rank) child.parts.emplace(int(rank), family[rank]);
    }
}

// Ranks do not forget an old one at the same moment.
bool may_have_lost_parts(const Joined& whole, Time lost_until) {
    const auto is_old = [&](const auto& entry) { return entry.second->member.created <= lost_until; };
    const auto has_ended = [](const auto& entry) {
        return entry.second->member.state > CommunicatorState::ready;
    };
    return std::ranges::any_of(whole.parts, is_old) && std::ranges::all_of(whole.parts, has_ended);
}

}  // namespace

const CollectiveCall* Channel::from(uint64_t position) const {
    const auto found = std::ranges::lower_bound(calls, position, {}, &CollectiveCall::position);
    return found == calls.end() ? nullptr : &*found;
}

const CollectiveCall* Member::last_call() const {
    const CollectiveCall* last = nullptr;
    const auto consider = [&](const Channel& channel) {
        if (!channel.calls.empty() && (last == nullptr || channel.calls.back().time > last->time))
            last = &channel.calls.back();
    };
    consider(collectives);
    for (const auto& entry : sends) consider(entry.second);
    for (const auto& entry : receives) consider(entry.second);
    return last;
}

bool Communicator::is_comparable() const {
    return std::ranges::all_of(members, [&](const auto& entry) {
        return entry.second.captured == members.begin()->second.captured;
    });
}

uint64_t Communicator::entered_by_all() const {
    uint64_t count = UINT64_MAX;
    for (const auto& entry : members) count = std::min(count, entry.second.collectives.count());
    return count;
}

std::deque<Communicator> read_communicators(const read::Recording& recording, const Run& run) {
    std::deque<Communicator> communicators;
    if (std::ranges::all_of(recording.images,
                            [](const read::Image& image) { return image.file.communicators.chunks.empty(); }))
        return communicators;
    const ThreadFinder thread_of(run);
    std::deque<Part> parts;
    Time lost_until = Time::min();
    for (size_t i = 0; i < recording.images.size(); ++i)
        lost_until = std::max(lost_until, read_parts(recording.images[i], ProcessId(i), thread_of, parts));
    std::deque<Joined> joined = join_by_unique_id(parts);
    for (size_t i = 0; i < joined.size(); ++i) add_derived(joined[i], lost_until, joined);
    for (const Joined& whole : joined) {
        if (may_have_lost_parts(whole, lost_until)) continue;
        Communicator& communicator = communicators.emplace_back();
        communicator.size = whole.size;
        communicator.is_derived = whole.is_derived;
        communicator.are_ranks_known = whole.are_ranks_known;
        for (const auto& entry : whole.parts)
            communicator.members.emplace(entry.first, std::move(entry.second->member));
    }
    std::ranges::stable_sort(communicators, {},
                             [](const Communicator& one) { return one.members.begin()->second.created; });
    return communicators;
}

}  // namespace gputrace
