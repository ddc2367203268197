// Tells a profiler's files by their first bytes, since their names say little: a .nvvp can be either of two.
#include <fmt/format.h>

#include <fstream>

#include "analyzer/profiles/readers.h"
#include "analyzer/read/input_error.h"

namespace gputrace::profiles {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::string_view kSqliteMagic = "SQLite format 3\0"sv;
constexpr std::string_view kReportMagic = "NVIDIA Tegra Profiler Report";
constexpr size_t kSqliteHeaderSize = 100;

bool is_xml(std::string_view start) {
    if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
    start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
    return start.starts_with('<');
}

uint64_t big_endian(std::string_view bytes) {
    uint64_t value = 0;
    for (const char byte : bytes) value = value << 8 | uint8_t(byte);
    return value;
}

// SQLite would call it malformed, or read what is left as if it were all.
void check_is_whole(const fs::path& path, std::string_view header) {
    uint64_t expected = kSqliteHeaderSize;
    // The count of pages is current only if these two counters agree.
    if (header.size() == kSqliteHeaderSize && header.substr(24, 4) == header.substr(92, 4)) {
        const uint64_t page_size = big_endian(header.substr(16, 2));
        expected = (page_size == 1 ? 65536 : page_size) * big_endian(header.substr(28, 4));
    }
    if (fs::file_size(path) < expected) {
        throw InputError(fmt::format("{} is cut off: it has {} bytes of at least {}. Copy or export it again",
                                     path.string(), fs::file_size(path), expected));
    }
    std::error_code error;
    if (const uintmax_t log = fs::file_size(path.string() + "-wal", error); !error && log != 0) {
        throw InputError(fmt::format("{0} is not finished: part of it is still in {0}-wal", path.string()));
    }
}

Profile read_database(const fs::path& path, Depth depth) {
    const Database database(path, path);
    if (std::optional<Profile> profile = read_nsys_export(database, depth)) return *profile;
    if (std::optional<Profile> profile = read_nvprof_file(database, depth)) return *profile;
    bool is_empty = true;
    database.for_each_row("SELECT name FROM sqlite_master", [&](const Row&) { is_empty = false; });
    throw InputError(path.string() +
                     (is_empty ? " is an empty database: it has no tables"
                               : " is an SQLite database, but its tables are not those of nsys or nvprof"));
}

}  // namespace

std::optional<Profile> open_profile(const fs::path& path, Depth depth) {
    std::error_code error;
    if (!fs::is_regular_file(path, error)) return std::nullopt;
    std::ifstream file(path, std::ios::binary);
    if (!file)
        throw InputError(
            fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(errno)));
    std::string start(kSqliteHeaderSize, '\0');
    start.resize(size_t(file.read(start.data(), std::streamsize(start.size())).gcount()));
    if (start.empty())
        throw InputError(path.string() + " is empty, so it is not a trace or a profiler's file");
    if (is_xml(start)) {
        throw InputError(path.string() +
                         " is XML, not a database. The Visual Profiler saves a session like that, with no "
                         "calls in it; give the file that `nvprof -o FILE` wrote");
    }
    Profile profile;
    if (start.starts_with(kReportMagic)) {
        profile = read_nsys_report(path, depth);
    } else if (start.starts_with(kSqliteMagic) || kSqliteMagic.starts_with(start)) {
        check_is_whole(path, start);
        profile = read_database(path, depth);
    } else {
        return std::nullopt;
    }
    profile.path = path;
    return profile;
}

}  // namespace gputrace::profiles
