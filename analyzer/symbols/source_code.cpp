#include "analyzer/symbols/source_code.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>

namespace gputrace::symbols {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLargest = 16 << 20;

}  // namespace

bool is_source_code(const fs::path& path) {
    static const std::set<std::string> extensions = {
        ".py",  ".pyw", ".pyx", ".pxd", ".c",   ".cc",  ".cpp", ".cxx", ".c++", ".C", ".cu",  ".cuh", ".h",
        ".hh",  ".hpp", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".hip", ".f",   ".F", ".for", ".f90", ".F90",
        ".f95", ".f03", ".f08", ".cuf", ".rs",  ".go",  ".zig", ".d",   ".jl",  ".s", ".S"};
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (error || !fs::is_regular_file(real, error) || fs::file_size(real, error) > kLargest) return false;
    if (extensions.contains(real.extension().string())) return true;
    std::string first;
    std::getline(std::ifstream(real), first);
    return first.starts_with("#!") && first.find("python") != std::string::npos;
}

std::vector<std::string> lines_of(const fs::path& path) {
    std::error_code error;
    if (!fs::is_regular_file(path, error) || fs::file_size(path, error) > kLargest) return {};
    std::vector<std::string> lines;
    std::ifstream source(path);
    for (std::string text; std::getline(source, text);) lines.push_back(text);
    return lines;
}

std::vector<std::string> lines_if_source(const fs::path& path) {
    return is_source_code(path) ? lines_of(path) : std::vector<std::string>{};
}

bool has_changed_since(const fs::path& path, uint64_t time) {
    const auto is_later = [&](timespec stamp) {
        return std::pair(stamp.tv_sec, stamp.tv_nsec) >
               std::pair(time_t(time / 1'000'000'000), long(time % 1'000'000'000));
    };
    // An archive can bring a time that is yet to come, and a change of owner leaves the text alone.
    struct stat status {};
    return stat(path.c_str(), &status) == 0 && is_later(status.st_mtim) && is_later(status.st_ctim);
}

size_t indentation(const std::string& line) { return line.find_first_not_of(" \t"); }

std::string_view statement(const std::string& line) {
    std::string_view text = std::string_view(line).substr(std::min(indentation(line), line.size()));
    text = text.substr(0, std::min(text.find(" #"), text.find(" //")));
    if (text.starts_with('#') || text.starts_with("//")) return {};
    return text.substr(0, text.find_last_not_of(" \t\r{") + 1);
}

std::string statement_at(const fs::path& path, int line) {
    const std::vector<std::string> lines = lines_if_source(path);
    return line >= 1 && size_t(line) <= lines.size() ? std::string(statement(lines[size_t(line) - 1])) : "";
}

bool is_in_identifier(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

bool has_any_word(std::string_view text, std::initializer_list<std::string_view> words) {
    const auto goes_on = [&](size_t at) { return at < text.size() && is_in_identifier(text[at]); };
    return std::ranges::any_of(words, [&](std::string_view word) {
        for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
            if ((at == 0 || !goes_on(at - 1)) && !goes_on(at + word.size())) return true;
        }
        return false;
    });
}

std::string definition_of(std::string_view name, std::span<const std::string> from_line) {
    const std::string& line = from_line[0];
    const size_t at = line.find(" " + std::string(name) + "(");
    const size_t type = at == line.npos ? at : line.find_last_not_of(' ', at);
    if (type == line.npos || !is_in_identifier(line[type]) ||
        has_any_word(line.substr(0, at), {"return", "while", "if", "elif", "else", "not", "and", "or", "in"}))
        return "";
    std::string text = line.substr(at + 1 + name.size());
    for (const std::string& next : from_line.subspan(1)) {
        if (!statement(next).empty() && indentation(next) <= indentation(line)) break;
        text.append(" ").append(statement(next));
    }
    return text;
}

std::vector<std::string> definitions_of(std::string_view name, std::span<const std::string> lines) {
    std::vector<std::string> found;
    for (; !lines.empty(); lines = lines.subspan(1)) {
        if (std::string text = definition_of(name, lines); !text.empty()) found.push_back(std::move(text));
    }
    return found;
}

bool is_defined_with(std::string_view name, std::span<const std::string> lines,
                     std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(definitions_of(name, lines),
                               [&](const std::string& text) { return has_any_word(text, words); });
}

}  // namespace gputrace::symbols
