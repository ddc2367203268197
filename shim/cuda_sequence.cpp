#include "shim/cuda_sequence.h"

#include <string_view>

#include "shim/containers/pool.h"
#include "shim/file/mapped_table.h"
#include "shim/libraries.h"
#include "shim/recorder.h"
#include "shim/repeat_finder.h"
#include "shim/thread.h"

namespace gputrace::shim {
namespace {

// A thread whose calls follow no pattern must leave room for the others.
constexpr uint32_t kMostPerThread = 8192;
constexpr uint32_t kMostRecords = 4 * kMostPerThread;

enum class Purpose : uint8_t { unknown, work, query };

struct Writer {
    format::ThreadSerial thread;
    uint32_t generation;
    format::SequenceRecord* last;
    uint64_t calls;
    uint64_t next_listing;
    uint32_t records;
    bool has_given_up;
    Purpose purposes[kMostCalls];
    RepeatFinder finder;
};

// By Thread::index, so that a lane's writer passes on with it.
constinit Pool<std::atomic<Writer*>, 1 << 17> writers{};

Writer* writer_of(const Thread& thread) {
    std::atomic<Writer*>* slot = writers.ensure(thread.index);
    Writer* writer = slot == nullptr ? nullptr : allocate_once(*slot, sizeof(Writer));
    if (writer == nullptr || (writer->thread == thread.serial && writer->generation == fork_generation))
        return writer;
    writer->thread = thread.serial;
    writer->generation = fork_generation;
    writer->records = 0;
    if (writer->next_listing == 0) writer->next_listing = 1;
    writer->has_given_up = false;
    writer->finder.restart();
    return writer;
}

// How often a program asks whether work is done depends on timing alone.
bool is_query(Writer& writer, format::CallId call, const char* name) {
    Purpose& purpose = writer.purposes[size_t(call)];
    if (purpose == Purpose::unknown)
        purpose = std::string_view(name).ends_with("Query") ? Purpose::query : Purpose::work;
    return purpose == Purpose::query;
}

// CUDA's libraries and a profiler's are loaded along the way, and the process may never reach its exit.
void list_libraries_again(Writer& writer) {
    writer.next_listing *= 32;
    list_libraries();
}

void append(Writer& writer, const Thread& thread, format::CallId call, format::StackId stack,
            int32_t result) {
    // The last records are for threads to say that they gave up.
    const bool is_full =
        ++writer.records == kMostPerThread || last_record(format::Table::cuda_sequence) >= kMostRecords;
    const auto stored =
        append_record<format::SequenceRecord>(format::Table::cuda_sequence, kMostRecords + 1024);
    writer.has_given_up = is_full || !stored;
    if (!stored) return;
    *stored.record = {
        {}, thread.tid, stack, result, is_full ? format::CallId::none : call, writer.finder.distance(), 0, 0};
    commit(stored->thread, thread.serial);
    writer.last = stored.record;
}

}  // namespace

bool is_inside_cuda_call(const Thread& thread) {
    for (uint32_t i = 0; i < thread.wait_count; ++i) {
        if (thread.waits[i].kind == format::WaitKind::device) return true;
    }
    return false;
}

void add_to_cuda_sequence(Thread& thread, format::CallId call, const char* name, format::StackId stack,
                          int32_t result) {
    if (call == format::CallId::none || is_inside_cuda_call(thread)) return;
    Writer* writer = writer_of(thread);
    if (writer == nullptr || is_query(*writer, call, name)) return;
    if (++writer->calls == writer->next_listing) list_libraries_again(*writer);
    if (writer->has_given_up) return;
    if (writer->finder.add(uint64_t(stack) << 32 | uint64_t(call) << 20 | (uint32_t(result) & 0xfffff))) {
        commit(writer->last->repeats, writer->last->repeats + 1);
    } else {
        append(*writer, thread, call, stack, result);
    }
}

}  // namespace gputrace::shim
