// Keeps a run's size down: ended processes shrink, and the whole stays under its cap.
#pragma once

#include <filesystem>

namespace gputrace::monitor {

class Housekeeping {
public:
    explicit Housekeeping(const std::filesystem::path& live_folder);

    // Once for each image that is no longer running.
    void notice_end(const std::filesystem::path& image);

    void tidy_if_due();  // a few times a second
};

}  // namespace gputrace::monitor
