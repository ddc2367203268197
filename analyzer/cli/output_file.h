// A file that appears whole or not at all, and leaves an older one alone if writing fails.
#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>

namespace gputrace::cli {

// Throws InputError: at once if the place is unusable, so that no long work is done for nothing.
class OutputFile {
public:
    explicit OutputFile(const std::string& name);
    ~OutputFile();

    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;

    // False for a pipe or a device, which is written directly.
    bool is_regular() const { return draft_ != target_; }

    // Either write to this path and then publish, or call write.
    std::string draft() const { return draft_; }
    void publish();

    void write(const std::function<void(std::ostream&)>& writer);

private:
    [[noreturn]] void refuse(int error) const;

    std::string name_;
    std::filesystem::path target_;
    std::filesystem::path draft_;
};

}  // namespace gputrace::cli
