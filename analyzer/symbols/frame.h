#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace {

// What follows site-packages or dist-packages; or nothing.
std::string_view installed_part_of(std::string_view path);

struct Frame {
    // Where its path would mislead. See own_code.h.
    enum class Owner : uint8_t { by_path, user, library };

    std::string function;  // empty if there is no symbol
    std::string file;
    int line = 0;
    std::string module;  // its path; empty for generated code
    uint64_t offset = 0;
    bool is_inlined = false;
    bool is_python = false;
    Owner owner = Owner::by_path;

    // The function, or else module+offset.
    std::string name() const;

    // Whether its file's path ends so.
    bool is_in(std::string_view ending) const;

    // In the system's or a package's code, rather than the user's own.
    bool is_in_library() const;
    bool is_standard() const;               // the same, but for the Python code of packages
    bool is_added_by_an_extension() const;  // to a traceback
    bool is_in_nvidia_library() const;
    bool is_in_nccl() const;               // also if that is linked into another library
    bool is_in_pytorch_cuda_core() const;  // which has its caching allocator
    bool shares_function_with(const Frame& other) const {
        return function == other.function && file == other.file;
    }
};

struct Stack {
    std::vector<Frame> frames;  // innermost first
    bool is_cut_short = false;

    // The frame to name when there is room for one: the user's innermost, or else the innermost in Python or
    // autograd.
    const Frame* call_site() const;

    // Whether it has a frame of that function, in a file whose path ends so.
    bool has(std::string_view function, std::string_view file) const;

    // Equal for stacks that read the same, in any process.
    std::string signature() const;
};

}  // namespace gputrace
