// One .gpt file, copied into memory. Nothing in it is trusted, and its writer may still be running.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/read/image_bytes.h"
#include "shim/format/kept_exceptions.h"
#include "shim/format/places.h"
#include "shim/format/records.h"

namespace gputrace::read {

template <class Record>
struct Table {
    std::map<uint32_t, std::vector<Record>> chunks;  // by first index

    const Record* find(uint32_t index) const {
        auto chunk = chunks.upper_bound(index);
        if (chunk == chunks.begin()) return nullptr;
        --chunk;
        return index - chunk->first < chunk->second.size() ? &chunk->second[index - chunk->first] : nullptr;
    }

    // Includes records that are not committed.
    template <class Visit>
    void for_each(Visit visit) const {
        for (const auto& [first, records] : chunks) std::ranges::for_each(records, visit);
    }
};

struct ThreadEvent {
    int32_t tid;
    format::Event event;
};

struct ImageFile {
    // Throws InputError for a format that is too new, and DamagedFile for anything else that is wrong.
    // Null if the process was killed before it had finished the header.
    static std::optional<ImageFile> load(const std::filesystem::path& path);

    // Only the header, text and communicators. Throws DamagedFile.
    static ImageFile skim(const std::filesystem::path& path);

    // From the header alone.
    static std::optional<format::FileHeader> header_of(const std::filesystem::path& path);
    static std::optional<uint64_t> start_time(const std::filesystem::path& path);

    // Whether the process runs on this machine now.
    bool is_running() const;
    // The same, but not if it is dying.
    bool is_running_on() const;

    // For a running process, once all files of the run are loaded: forgets each wait that has changed
    // since. Those that remain were all in progress together, so a cycle among them is real.
    void keep_lasting_waits();

    // What the rings still hold, a lane at a time and oldest first.
    std::vector<ThreadEvent> read_events() const;

    std::filesystem::path path;
    format::FileHeader header{};
    Table<format::TextUnit> text;
    Table<format::ModuleRecord> modules;
    Table<format::StackNode> stacks;
    Table<format::ThreadRecord> threads;
    Table<format::CallCounts> call_counts;
    Table<format::HoldBlock> holds;
    Table<format::OrderFact> order_facts;
    Table<format::LockNote> lock_notes;
    Table<format::Contention> contention;
    Table<format::SiteRecord> sites;
    Table<format::ChildRecord> children;
    Table<format::DeviceRecord> devices;
    Table<format::FailureRecord> failures;
    Table<format::FailedCallRecord> failed_calls;
    Table<format::LaunchRecord> launches;
    Table<format::ExceptionRecord> exceptions;
    Table<format::CrashRecord> crashes;
    Table<format::RefusalRecord> refusals;
    Table<format::LimitRecord> limits;
    Table<format::ShmFilesRecord> shm_files;
    Table<format::CommunicatorRecord> communicators;
    Table<format::CollectiveRecord> collectives;
    Table<format::SignalRecord> signals;
    Table<format::PlaceRecord> places;
    Table<format::KeptExceptionRecord> kept_exceptions;
    Table<format::LibraryRecord> libraries;
    Table<format::SequenceRecord> cuda_sequence;

    struct Ring {
        uint64_t offset;
        format::RingHeader header;
    };
    std::map<uint32_t, Ring> rings;  // by lane
    format::Ticks last_event = 0;
    uint64_t overwritten_events = 0;
    bool is_cut_off = false;

    // Of a copy. It is kept, since the next copy replaces the file.
    std::shared_ptr<const std::string> compressed;
    format::CopyNote copy;
};

bool is_running(const format::FileHeader& header);

// Of two readings of a running thread, a wait counts only if it is in both. `other` may be null.
void forget_changed_wait(format::ThreadRecord& thread, const format::ThreadRecord* other);

// For a table whose records are rewritten, and so can be read half old and half new.
void blank_changed_records(const ImageBytes& file, const Chunk& chunk, char* records);

// A character array that may lack its NUL.
template <size_t Size>
std::string text_of(const char (&bytes)[Size]) {
    return {bytes, std::find(bytes, bytes + Size, '\0')};
}

}  // namespace gputrace::read
