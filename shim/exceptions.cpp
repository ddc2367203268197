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
// A server's threads can die of the same thing for weeks. After this many, a repeat replaces the last like
// it. In a full table, anything else replaces the oldest.
constexpr uint32_t kAlwaysKept = 256;
// Text is never given back.
constexpr uint32_t kMostReplacedMessages = 4096;

struct Entry {
    uint64_t kind;  // its type and stack; 0 for the main thread's, which are no repeats
    uint64_t type;
};

// By index in the file. A forked child's table begins again, and overwrites these as it grows.
constinit Entry entries[kMost]{};
constinit uint32_t replaced_messages[2]{};  // of new kinds, and of repeats
constinit WriterLock writing{};

ExceptionRecord& record_at(uint32_t index) {
    return *static_cast<ExceptionRecord*>(locate_record(Table::exceptions, index, sizeof(ExceptionRecord)));
}

uint32_t last_index() { return std::min(last_record(Table::exceptions), kMost - 1); }

// Or 0.
uint32_t last_with(uint64_t Entry::*field, uint64_t value, uint32_t after) {
    for (uint32_t index = last_index(); index > after; --index) {
        if (entries[index].*field == value) return index;
    }
    return 0;
}

// Of those that may make way, or 0. A cause is older than its exception, and so goes before it.
uint32_t oldest() {
    uint32_t found = 0;
    for (uint32_t index = last_index(); index > kAlwaysKept; --index) {
        if (found == 0 || record_at(index).time < record_at(found).time) found = index;
    }
    return found;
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
    const int32_t tid = thread.tid;
    const bool is_main = tid == file_header().pid;
    const Entry entry{is_main ? 0 : hash_of_text(type, hash_of(uint64_t(stack))) | 1, hash_of_text(type)};
    const uint32_t repeated = is_main ? 0 : last_with(&Entry::kind, entry.kind, kAlwaysKept);
    const uint32_t namesake = last_with(&Entry::type, entry.type, 0);
    const TextId type_text = namesake != 0 ? record_at(namesake).type : store_text(type);
    uint32_t index = repeated == 0 && type_text != TextId::none
                         ? append_record<ExceptionRecord>(Table::exceptions, kMost).index
                         : 0;
    bool keeps_message = true;
    if (index == 0) {
        count_loss(format::Loss::exceptions);
        index = repeated != 0 ? repeated : oldest();
        if (index == 0 || type_text == TextId::none) return;
        uint32_t& replaced = replaced_messages[repeated != 0 ? 1 : 0];
        keeps_message = is_main || replaced < kMostReplacedMessages;
        replaced += keeps_message ? 1 : 0;
    } else if (thread.life != nullptr) {
        // Its death may be missed only after thousands of other threads have come and gone.
        thread.life->keep();
    }
    entries[index] = entry;
    write(record_at(index),
          {type_text, keeps_message ? store_text(message) : TextId::none, stack, tid, now()});
}

}  // namespace

void note_exception(Thread& thread, format::StackId stack, std::string_view type, std::string_view message) {
    if (!writing.run([&] { store(thread, stack, type, message); })) count_loss(format::Loss::exceptions);
}

void restart_exceptions_after_fork() { writing.restart_after_fork(); }

}  // namespace gputrace::shim
