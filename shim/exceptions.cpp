#include "shim/exceptions.h"

#include <algorithm>

#include "shim/containers/hash_index.h"
#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/file/writer_lock.h"
#include "shim/thread_life.h"

namespace gputrace::shim {
namespace {

using format::ExceptionRecord;
using format::Table;
using format::TextId;

constexpr uint32_t kMost = 1024;
constexpr uint32_t kForMainThread = 16;
// A server's threads can die of the same thing for weeks. After this many, a repeat replaces the last like
// it.
constexpr uint32_t kAlwaysKept = 256;
// Text is never given back.
constexpr uint32_t kMostReplacedMessages = 4096;

// By index in the file. A forked child's table begins again, and overwrites these as it grows.
constinit uint64_t kinds[kMost]{};
constinit uint32_t replaced_messages = 0;
constinit WriterLock writing{};

ExceptionRecord* last_of_kind(uint64_t kind) {
    for (uint32_t index = std::min(last_record(Table::exceptions), kMost - 1); index > kAlwaysKept; --index) {
        if (kinds[index] == kind)
            return static_cast<ExceptionRecord*>(
                locate_record(Table::exceptions, index, sizeof(ExceptionRecord)));
    }
    return nullptr;
}

void write(ExceptionRecord& record, const ExceptionRecord& contents) {
    withdraw(record.type);
    record.message = contents.message;
    record.stack = contents.stack;
    record.tid = contents.tid;
    record.time = contents.time;
    commit(record.type, contents.type);
}

void store(Thread& thread, format::StackId stack, std::string_view type, std::string_view message) {
    const uint64_t kind = hash_of_text(type, hash_of(uint64_t(stack)));
    const int32_t tid = thread.tid;
    const bool is_main = tid == file_header().pid;
    if (ExceptionRecord* like = is_main ? nullptr : last_of_kind(kind)) {
        const bool has_room = replaced_messages < kMostReplacedMessages;
        replaced_messages += has_room ? 1 : 0;
        write(*like, {like->type, has_room ? store_text(message) : TextId::none, stack, tid, now()});
        return count_loss(format::Loss::exceptions);
    }
    const auto stored =
        append_record<ExceptionRecord>(Table::exceptions, is_main ? kMost : kMost - kForMainThread);
    if (!stored) return count_loss(format::Loss::exceptions);
    // Its death may be missed only after thousands of other threads have come and gone.
    if (thread.life != nullptr) thread.life->keep();
    kinds[stored.index] = is_main ? 0 : kind;
    write(*stored.record, {store_text(type), store_text(message), stack, tid, now()});
}

}  // namespace

void note_exception(Thread& thread, format::StackId stack, std::string_view type, std::string_view message) {
    if (!writing.run([&] { store(thread, stack, type, message); })) count_loss(format::Loss::exceptions);
}

void restart_exceptions_after_fork() { writing.restart_after_fork(); }

}  // namespace gputrace::shim
