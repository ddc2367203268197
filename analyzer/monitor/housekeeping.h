// Keeps a run's size down: ended processes shrink, and the whole stays under its cap.
//
// A file is first whole, then a summary with only the last events of each thread, and at last a share of the
// Tally. The oldest go first, and those that ended cleanly before those that died.
#pragma once

#include <chrono>
#include <filesystem>
#include <list>
#include <map>

#include "analyzer/monitor/tally.h"
#include "shim/format/size.h"

namespace gputrace::monitor {

class Housekeeping {
public:
    explicit Housekeeping(const std::filesystem::path& live_folder);
    Housekeeping(const Housekeeping&) = delete;
    Housekeeping& operator=(const Housekeeping&) = delete;
    ~Housekeeping();

    // Once for each image that is no longer running.
    void notice_end(const std::filesystem::path& image);

    void tidy_if_due();  // a few times a second

private:
    struct Ended {
        std::filesystem::path path;
        format::ImageId image;
        format::Ticks time;  // of its end, or if it was killed of its start
        uint64_t bytes;
        bool must_stay;  // as a summary at least
        bool is_awaited;
    };
    struct Queue {
        std::list<Ended> files;  // oldest first
        uint64_t bytes = 0;

        void push(Ended file);
        Ended pop();
    };
    struct Group {
        Queue whole;
        Queue summaries;
    };
    struct Listed {
        std::filesystem::path path;
        format::ImageId forked_from;
    };

    void join_count();
    void list_folder();
    void account(uint64_t before, uint64_t after);
    uint64_t excess() const;
    bool has_time() const;
    void shrink_oldest(Group& group, bool is_loss);
    void remove_oldest(Queue& summaries, uint64_t bytes);

    std::filesystem::path folder_;
    format::RunSize* size_ = nullptr;  // shared with the run's processes
    Group clean_;
    Group died_;
    Queue awaited_;  // summaries, which go last: others may wait for these processes
    size_t deaths_ = 0;
    size_t awaited_ends_ = 0;
    Tally tally_;
    uint64_t tally_bytes_ = 0;
    uint64_t other_bytes_ = 0;  // of files that are no images
    std::map<format::ImageId, Listed> listed_;
    std::chrono::steady_clock::time_point next_listing_;
    std::chrono::steady_clock::time_point deadline_;
};

}  // namespace gputrace::monitor
