// A folder that stays in reach when it is moved, as a trace can be while it is recorded.
#pragma once

#include <filesystem>

namespace gputrace::monitor {

// If it cannot be opened, or there is no /proc, it is known by the path that it was given.
class HeldFolder {
public:
    explicit HeldFolder(std::filesystem::path path);
    HeldFolder(const HeldFolder&) = delete;
    HeldFolder& operator=(const HeldFolder&) = delete;
    ~HeldFolder();

    // Leads to it wherever it is, but only in this process and its forks.
    const std::filesystem::path& alias() const { return alias_; }

    // For people and other processes: the given path, for as long as that leads to it.
    std::filesystem::path path() const;

    bool is_deleted() const;

private:
    std::filesystem::path given_;
    int descriptor_;
    std::filesystem::path alias_;
};

}  // namespace gputrace::monitor
