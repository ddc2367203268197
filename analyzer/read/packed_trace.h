// A trace in one file:
//
//   "GPTPACK1", then entries, then an entry with no name
//   entry   ┌─────────────────┬─────────────────┬──────────────────────┬────────────────────────────┐
//           │ u64 name's size │ u64 data's size │ NUMBER/run-ID/FILE   │ data, as Zstandard frames  │
//           └─────────────────┴─────────────────┴──────────────────────┴────────────────────────────┘
//
// Each NUMBER stands for one trace folder. The first run folder also has the names of all addresses.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace::read {

bool is_packed(const std::filesystem::path& path);

// The file appears whole or not at all, and only its owner can read it. Each member throws InputError.
class PackWriter {
public:
    explicit PackWriter(std::filesystem::path path);
    PackWriter(const PackWriter&) = delete;
    PackWriter& operator=(const PackWriter&) = delete;
    ~PackWriter();

    void add(const std::string& name, std::string_view compressed);
    void finish();

private:
    void write(std::string_view bytes);
    [[noreturn]] void fail() const;

    std::filesystem::path path_;
    std::string partial_;
    std::FILE* file_ = nullptr;
};

// A private folder for what packed traces hold, which is removed with this.
class Unpacked {
public:
    Unpacked() = default;
    Unpacked(const Unpacked&) = delete;
    Unpacked& operator=(const Unpacked&) = delete;
    ~Unpacked() { remove(); }

    // Returns its trace folders. Throws InputError.
    std::vector<std::filesystem::path> add(const std::filesystem::path& pack);
    const std::filesystem::path& folder();
    void remove();

    // `text` with the packed file's path for that of a run folder in it.
    std::string as_given(std::string text) const;

private:
    std::filesystem::path folder_;
    std::vector<std::filesystem::path> packs_;
};

}  // namespace gputrace::read
