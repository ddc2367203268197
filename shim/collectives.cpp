#include "shim/collectives.h"

#include <cstring>
#include <utility>

#include "shim/containers/handle_map.h"
#include "shim/file/mapped_table.h"

namespace gputrace::shim {

using format::CollectiveRecord;
using format::CommunicatorState;
using format::Operation;

namespace {

struct Channel {
    uint64_t count;
    Stored<CollectiveRecord> last;
};

}  // namespace

struct Communicator {
    format::CommunicatorRecord* record;
    uint32_t record_index;  // 0 if that has to stay
    uint32_t index;
    uint64_t handle;
    // Where its handle is going to appear. relaxed: other threads only compare what it points to.
    std::atomic<uintptr_t> out;
    Communicator* next_in_group;
    bool is_in_group;
    uint64_t operations;
    Channel collectives;
    Channel* last_channel;
    CollectiveRecord* kept[CollectiveRecord::kKept];  // stay with it when it is used again
};

namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr int kInProgress = 7;
constexpr uint32_t kMostLive = 1 << 14;
// A rank that gives up aborts all its communicators, and their last operations say why.
constexpr uint32_t kEndedKept = 64;

struct State {
    Pool<Communicator, kMostLive> communicators;
    FreeList<kMostLive, kEndedKept> ended;
    HandleMap<Communicator*, kMostLive> by_handle;
    HandleMap<Channel, 1 << 20> peer_channels;
    RecyclingTable<CollectiveRecord, format::Table::collectives, 1 << 22> operations;
    RecyclingTable<format::CommunicatorRecord, format::Table::communicators, 1 << 16,
                   format::kEndedCommunicatorsKept>
        records;
    std::atomic<uint32_t> last_id;
    std::atomic<uint64_t> first_name;
    std::atomic<uint32_t> batches;
    std::atomic<bool> is_used;
};
constinit State state{};

struct Group {
    uint32_t depth;
    uint32_t batch;
    Communicator* first;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Group group{};

uint32_t next_batch() { return state.batches.fetch_add(1, kRelaxed) + 1; }

void join_group(Communicator& communicator) {
    if (group.depth == 0 || std::exchange(communicator.is_in_group, true)) return;
    communicator.next_in_group = std::exchange(group.first, &communicator);
    communicator.record->open_batch = group.batch;
}

void bind(Communicator& communicator, uint64_t handle) {
    communicator.out.store(0, kRelaxed);
    communicator.handle = handle;
    if (handle != 0) state.by_handle.insert(handle, &communicator);
}

void mark_ready(Communicator& communicator) {
    if (communicator.record->state == CommunicatorState::creating)
        commit(communicator.record->state, CommunicatorState::ready);
}

void note_error(Communicator& communicator, int result) {
    if (communicator.record->error == 0) communicator.record->error = result;
}

Channel* channel_of(Communicator& communicator, const CollectiveRecord& operation) {
    if (operation.operation < Operation::send) return &communicator.collectives;
    const uint64_t key = uint64_t{communicator.index} << 33 | uint64_t{uint32_t(operation.peer)} << 1 |
                         (operation.operation == Operation::send ? 1 : 0);
    Channel* channel = state.peer_channels.find(key);
    return channel != nullptr ? channel : state.peer_channels.find_or_insert(key, {});
}

void forget_peers(const Communicator& communicator) {
    state.peer_channels.for_each([&](uint64_t key, Channel& channel) {
        if (key >> 33 != communicator.index) return;
        if (channel.last) state.operations.give_back(channel.last.index);
        state.peer_channels.erase(key);
    });
}

// The reader pairs each rank's n-th of one name, so none of those may go. NCCL_COMM_ID gives all one name.
bool may_share_its_name(const format::CommunicatorRecord& record) {
    uint64_t first = 0;
    return state.first_name.compare_exchange_strong(first, record.name, kRelaxed) || first == record.name ||
           record.origin == format::CommunicatorOrigin::shrink;
}

void clear_for_reuse(const Communicator& communicator) {
    forget_peers(communicator);
    if (communicator.record_index != 0) state.records.give_back(communicator.record_index);
}

void write(CollectiveRecord* target, const CollectiveRecord& operation) {
    if (target == nullptr) return count_loss(format::Loss::collectives);
    withdraw(target->time);
    constexpr size_t kRest = offsetof(CollectiveRecord, position);
    std::memcpy(reinterpret_cast<char*>(target) + kRest, reinterpret_cast<const char*>(&operation) + kRest,
                sizeof operation - kRest);
    commit(target->time, operation.time);
}

}  // namespace

Communicator* begin_communicator(const format::CommunicatorRecord& description, const void* out) {
    state.is_used.store(true, kRelaxed);
    const auto stored = state.records.take();
    uint32_t index = stored ? state.ended.pop() : 0;
    if (index != 0) clear_for_reuse(state.communicators[index]);
    if (stored && index == 0) index = state.communicators.add();
    if (index == 0) {
        if (stored) state.records.give_back(stored.index);
        count_loss(format::Loss::collectives);
        return nullptr;
    }
    format::CommunicatorRecord record = description;
    record.time = 0;
    record.id = format::CommunicatorId(state.last_id.fetch_add(1, kRelaxed) + 1);
    record.state = CommunicatorState::creating;
    if (stored->time != 0) count_loss(format::Loss::old_communicators);
    withdraw(stored->time);
    *stored.record = record;
    commit(stored->time, description.time);

    Communicator& communicator = state.communicators[index];
    communicator.record = stored.record;
    communicator.record_index = may_share_its_name(record) ? 0 : stored.index;
    communicator.index = index;
    communicator.handle = communicator.operations = communicator.collectives.count = 0;
    communicator.last_channel = nullptr;
    communicator.out.store(reinterpret_cast<uintptr_t>(out), kRelaxed);
    join_group(communicator);
    return &communicator;
}

void end_creation(Communicator& communicator, int result, format::Ticks time) {
    if (result != 0 && result != kInProgress) {
        note_error(communicator, result);
        commit(communicator.record->state, CommunicatorState::failed);
    }
    if (communicator.is_in_group || result == kInProgress) return;
    const uintptr_t out = communicator.out.load(kRelaxed);
    if (result == 0 && out != 0 && kernel::readable(out))
        bind(communicator, *reinterpret_cast<uint64_t*>(out));
    // Whatever has no handle will never be destroyed.
    if (communicator.handle == 0) {
        communicator.out.store(0, kRelaxed);
        state.ended.push(communicator.index);
    }
    if (result != 0) return;
    communicator.record->ready = time;
    mark_ready(communicator);
}

Communicator* find_communicator(uint64_t handle) {
    if (handle == 0) return nullptr;
    if (Communicator** known = state.by_handle.find(handle)) return *known;
    // One that is created in the background gets its handle at a time of NCCL's choosing.
    Communicator* found = nullptr;
    state.communicators.for_each([&](Communicator& communicator) {
        const uintptr_t out = communicator.out.load(kRelaxed);
        if (out != 0 && kernel::word_equals(out, uint32_t(handle)) &&
            kernel::word_equals(out + 4, uint32_t(handle >> 32)))
            found = &communicator;
    });
    if (found != nullptr) bind(*found, handle);
    return found;
}

format::CommunicatorRecord& record_of(Communicator& communicator) { return *communicator.record; }

format::CommunicatorId make_parent(Communicator& communicator) {
    communicator.record_index = 0;
    return communicator.record->id;
}

void note_status(Communicator& communicator, int result) {
    if (result == 0) mark_ready(communicator);
    if (result != 0 && result != kInProgress) note_error(communicator, result);
}

void end_communicator(Communicator& communicator, CommunicatorState end, format::StackId stack,
                      format::Ticks time) {
    if (!state.by_handle.erase(communicator.handle)) return;
    communicator.record->ended = time;
    communicator.record->end_stack = stack;
    commit(communicator.record->state, end);
    // A group's list must not change under it.
    if (!communicator.is_in_group) state.ended.push(communicator.index);
}

uint64_t record_operation(Communicator& communicator, CollectiveRecord operation) {
    Channel* channel = communicator.last_channel = channel_of(communicator, operation);
    if (channel == nullptr) {
        count_loss(format::Loss::collectives);
        return 0;
    }
    mark_ready(communicator);
    join_group(communicator);
    operation.communicator = communicator.record->id;
    operation.position = ++channel->count;
    operation.batch = group.depth != 0 ? group.batch : next_batch();
    CollectiveRecord*& slot = communicator.kept[communicator.operations++ % CollectiveRecord::kKept];
    if (slot == nullptr) slot = state.operations.take().record;
    if (!channel->last) channel->last = state.operations.take();
    write(slot, operation);
    write(channel->last.record, operation);
    return operation.position;
}

void take_back_operation(Communicator& communicator, int error) {
    Channel* channel = std::exchange(communicator.last_channel, nullptr);
    if (channel == nullptr) return;
    --channel->count;
    CollectiveRecord* slot = communicator.kept[(communicator.operations - 1) % CollectiveRecord::kKept];
    for (CollectiveRecord* record : {slot, channel->last.record}) {
        if (record != nullptr) record->error = uint8_t(error);
    }
}

void begin_group() {
    if (group.depth++ == 0) group.batch = next_batch();
}

Communicator* close_group() {
    if (group.depth == 0 || --group.depth != 0) return nullptr;
    for (Communicator* member = group.first; member != nullptr; member = member->next_in_group)
        member->record->open_batch = 0;
    return std::exchange(group.first, nullptr);
}

void end_group(Communicator* closed, int result, format::Ticks time) {
    while (closed != nullptr) {
        Communicator& member = *std::exchange(closed, closed->next_in_group);
        member.is_in_group = false;
        if (member.record->state == CommunicatorState::creating) {
            end_creation(member, result, time);
        } else {
            note_status(member, result);
        }
    }
}

void discard_group() {
    Communicator* closed = close_group();
    for (Communicator* member = closed; member != nullptr; member = member->next_in_group) {
        for (CollectiveRecord* record : member->kept) {
            if (record == nullptr || record->time == 0 || record->batch != group.batch) continue;
            withdraw(record->time);
            Channel* channel = record->error == 0 ? channel_of(*member, *record) : nullptr;
            if (channel != nullptr) --channel->count;
            if (channel != nullptr && channel->last) withdraw(channel->last->time);
        }
    }
    end_group(closed, kInProgress, 0);
}

void restart_collectives_after_fork() {
    if (state.is_used.load(kRelaxed)) std::memset(static_cast<void*>(&state), 0, sizeof state);
    group.first = nullptr;
}

}  // namespace gputrace::shim
