// Another process's memory, read without stopping it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gputrace::monitor {

struct Region {
    uint64_t begin = 0;
    uint64_t end = 0;
    bool is_writable = false;
    bool is_executable = false;
    bool is_shared = false;
    uint64_t offset = 0;
    std::string file_system;  // its device's numbers
    uint64_t inode = 0;
    std::string path;

    // The recorder's file or library.
    bool is_ours() const;
    // Touching a device's memory can have effects.
    bool is_device() const;
};

class Remote {
public:
    // Any living thread's id will do.
    explicit Remote(int32_t tid);

    // Returns how many bytes could be read.
    size_t read(uint64_t address, std::span<std::byte> target) const;

    template <class T>
    std::optional<T> read(uint64_t address) const {
        T value{};
        if (read(address, std::as_writable_bytes(std::span(&value, 1))) != sizeof value) return std::nullopt;
        return value;
    }

    // 0, or fewer than `count`, where it is unreadable.
    uint64_t word(uint64_t address) const { return read<uint64_t>(address).value_or(0); }
    std::vector<uint64_t> words(uint64_t address, size_t count) const;
    // No further than the stack's own mapping: reading the next can fault its pages in.
    std::vector<uint64_t> words_of_stack(uint64_t address, size_t count) const;
    std::string bytes(uint64_t address, size_t count) const;

    const std::vector<Region>& regions() const { return regions_; }
    const Region* region_of(uint64_t address) const;

private:
    int32_t tid_;
    std::vector<Region> regions_;
};

}  // namespace gputrace::monitor
