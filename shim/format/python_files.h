// How both halves tell a Python file by its path.
#pragma once

#include <string_view>

namespace gputrace::format {

// Stand-ins in Table::text, for a function whose name there was no room for.
inline constexpr std::string_view kUnnamedGenerated = "\n<generated>";
inline constexpr std::string_view kUnnamedOfAnyFile = "\n<unknown>";

// Whether `path` ends so. The multiprocess package, which Hugging Face datasets uses, counts as the
// multiprocessing that it is a copy of.
constexpr bool is_python_file(std::string_view path, std::string_view ending) {
    constexpr std::string_view kOriginal = "/multiprocessing/";
    if (path.ends_with(ending)) return true;
    if (!ending.starts_with(kOriginal)) return false;
    ending.remove_prefix(kOriginal.size());
    if (!path.ends_with(ending)) return false;
    path.remove_suffix(ending.size());
    return path.ends_with("/multiprocess/");
}

}  // namespace gputrace::format
