#include "shim/kept_exceptions.h"

#include <algorithm>

#include "shim/file/clock.h"
#include "shim/file/set_table.h"
#include "shim/file/writer_lock.h"
#include "shim/system/fixed_string.h"

namespace gputrace::shim {
namespace {

using format::KeptExceptionRecord;

constinit SetTable<KeptExceptionRecord, format::Table::kept_exceptions, 4, 8> table{};
constinit WriterLock writing{};

// A long message ends with another process's traceback.
template <size_t Size>
void copy_both_ends(char (&target)[Size], std::string_view text) {
    constexpr size_t kHead = 300;
    constexpr std::string_view kOmission = format::kOmission;
    constexpr size_t kTail = Size - 1 - kHead - kOmission.size();
    copy_text(target, text);
    if (text.size() < Size) return;
    size_t head = kHead;
    // Not in the middle of a character.
    while (head != 0 && (text[head] & 0xc0) == 0x80) --head;
    char* rest = std::ranges::copy(kOmission, target + head).out;
    *std::copy(text.end() - kTail, text.end(), rest) = '\0';
}

// A free one; or the oldest repeat, so that tasks which fail all the time leave the others; or the oldest.
KeptExceptionRecord& least_needed(std::span<KeptExceptionRecord> records) {
    return *std::ranges::min_element(records, {}, [&](const KeptExceptionRecord& record) {
        const format::Ticks time = load_field(record.time);
        const auto repeats_it = [&](const KeptExceptionRecord& other) {
            return other.stack == record.stack && load_field(other.time) > time;
        };
        return std::pair(time != 0 && std::ranges::none_of(records, repeats_it), time);
    });
}

}  // namespace

void note_kept_exception(format::LockId future, int32_t tid, format::StackId stack, std::string_view type,
                         std::string_view message) {
    const bool has_run = writing.run([&] {
        const std::span<KeptExceptionRecord> records = table.set(0);
        if (records.empty()) return;
        KeptExceptionRecord& record = least_needed(records);
        withdraw(record.time);
        store_field(record.future, future);
        record.stack = stack;
        record.tid = tid;
        copy_text(record.type, type);
        copy_both_ends(record.message, message);
        commit(record.time, now());
    });
    if (!has_run) count_loss(format::Loss::exceptions);
}

void forget_kept_exception(format::LockId future) {
    for (KeptExceptionRecord& record : table.all()) {
        // acquire: pairs with commit. The exchange fails if the record has been used again meanwhile.
        const std::atomic_ref time(record.time);
        format::Ticks stored = time.load(std::memory_order_acquire);
        if (stored != 0 && load_field(record.future) == future) time.compare_exchange_strong(stored, 0);
    }
}

void restart_kept_exceptions_after_fork() {
    table.restart_after_fork();
    writing.restart_after_fork();
}

}  // namespace gputrace::shim
