// What the calls that a process recorded while it was watched say about its threads.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "analyzer/monitor/subject.h"
#include "analyzer/read/observations.h"
#include "analyzer/read/recording.h"

namespace gputrace::monitor {

class RecentCalls {
public:
    // `image` is that file as it was when the watching began, at `since`.
    RecentCalls(const std::filesystem::path& file, const read::Image& image, format::Ticks since);

    // For a thread that has run: adds the calls that it makes in vain, and corrects its activity.
    void weigh(const Subject& subject, read::SeenThread& thread);

    // Whether the process has given the GPU work meanwhile.
    bool gives_work() const { return gives_work_; }

private:
    uint64_t work_in(const read::ImageFile& file);
    bool only_queries(const read::SeenThread& thread);
    bool waits_for_device(const read::SeenThread& thread);

    format::Ticks since_;
    const read::Clock& clock_;
    bool gives_work_ = false;
    std::vector<read::ThreadEvent> events_;
    std::map<format::CallId, std::string> names_;
};

}  // namespace gputrace::monitor
