// What must outlive the processes whose files are removed: their counts and losses, so that the run's totals
// stay exact, and what they learned about shared locks, so that no signal is later taken for a lock.
//
// It is stored as one more image, with pid 0, and so needs nothing of a reader.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "analyzer/monitor/ended_image.h"

namespace gputrace::monitor {

class Tally {
public:
    static bool reads(format::Table table) {
        return table == format::Table::call_counts || table == format::Table::lock_notes;
    }

    // `text` resolves the image's text, which may be an ancestor's.
    void add(const EndedImage& image, const std::function<std::string(format::TextId)>& text);

    std::string file_name() const;

    // With the latest `most_notes` notes.
    EndedImage image(size_t most_notes);

private:
    format::FileHeader header_{};
    std::map<std::string, format::CallCounts> calls_;
    std::map<format::LockId, uint8_t> lock_flags_;
    std::deque<format::LockId> noted_;  // oldest first
};

}  // namespace gputrace::monitor
