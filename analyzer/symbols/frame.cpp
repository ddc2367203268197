#include "analyzer/symbols/frame.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "shim/format/python_files.h"

namespace gputrace {
namespace {

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(
        parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/')); }

// conda keeps a package's libraries beside the interpreter's, and not in site-packages. An environment can be
// anywhere, so those in which a job spends its time are known by name too.
bool is_installed_by_conda(std::string_view module) {
    std::string_view root = folder_of(folder_of(module));
    if (base_name(folder_of(root)) == "envs") root = folder_of(folder_of(root));
    const bool is_conda_s = base_name(root) == "conda" ||
                            starts_with_any(base_name(root), {".conda", "anaconda", "miniconda", "miniforge",
                                                              "mambaforge", "micromamba", ".pixi"});
    return (is_conda_s && base_name(folder_of(module)) == "lib") ||
           starts_with_any(base_name(module), {"libmkl_", "libopenblas", "libblas.", "libcblas.",
                                               "liblapack.", "libiomp5.", "libomp.", "libdnnl.", "libtbb"});
}

bool is_from_a_system_header(const Frame& frame) {
    return contains_any(frame.file, {"/usr/include/", "/include/c++/", "/lib/gcc/", "/lib/clang/",
                                     "/.cargo/registry/"}) ||
           frame.file.starts_with("/rustc/") ||
           starts_with_any(frame.function, {"std::", "__gthread_", "__gnu_cxx::"});
}

// "/usr/lib/python3.12/", but not "/opt/lib/python3-app/".
bool is_below_an_interpreter(std::string_view file) {
    return std::ranges::any_of(std::array{"/lib/python3", "/lib64/python3"}, [&](std::string_view start) {
        const size_t at = file.rfind(start);
        const std::string_view rest = at != file.npos ? file.substr(at + start.size()) : "";
        return at != file.npos && rest.find_first_not_of("0123456789.tdmzip") == rest.find('/');
    });
}

}  // namespace

std::string_view installed_part_of(std::string_view path) {
    for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
        if (const size_t at = path.rfind(folder); at != path.npos) return path.substr(at + folder.size());
    }
    return {};
}

std::string Frame::name() const {
    if (!function.empty()) return function;
    if (is_python) return "<unnamed>";
    return module.empty() ? fmt::format("{:#x}", offset) : fmt::format("{}+{:#x}", base_name(module), offset);
}

bool Frame::is_in(std::string_view ending) const { return format::is_python_file(file, ending); }

// Cython puts its module's name before a function's, and has the path from its build.
bool Frame::is_added_by_an_extension() const {
    return is_python && !file.starts_with('/') &&
           (function.find('.') != std::string::npos || file.ends_with(".c"));
}

bool Frame::is_in_library() const {
    if (owner != Owner::by_path) return owner == Owner::library || is_from_a_system_header(*this);
    // tqdm has a thread in most jobs, wherever it has been put.
    if (is_python)
        return starts_with_any(
                   file, {"<frozen", "<multiprocessing.", "<sqlalchemy ", "<attrs ", "<decorator-gen-"}) ||
               file == format::kUnnamedOfAnyFile.substr(1) || is_below_an_interpreter(file) ||
               !installed_part_of(file).empty() || is_in("/tqdm/_monitor.py") || is_added_by_an_extension();
    return module.empty() || is_in_nvidia_library() || is_installed_by_conda(module) ||
           starts_with_any(module, {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"}) ||
           starts_with_any(base_name(module),
                           {"libc.so", "libstdc++.so", "libgomp", "libpython", "python", "ld-linux",
                            "libtorch", "libc10", "libgloo", "libmpi", "libopen-pal", "libopen-rte",
                            "libpmix", "mca_", "libucp.", "libuct.", "libucs.", "libfabric."}) ||
           !installed_part_of(module).empty() || contains_any(module, {"/lib-dynload/", "/libffi"}) ||
           is_from_a_system_header(*this) || function == "_start";
}

bool Frame::is_standard() const {
    return is_in_library() && !is_added_by_an_extension() &&
           (!is_python || installed_part_of(file).empty() || contains_any(file, {"/multiprocess/"}));
}

bool Frame::is_in_nvidia_library() const {
    return starts_with_any(base_name(module),
                           {"libcuda.", "libcudart", "libcublas", "libcudnn", "libcufft", "libcurand",
                            "libcusolver", "libcusparse", "libcupti", "libnccl", "libnvidia-", "libnvrtc",
                            "libnvJitLink", "libToolsInjection", "libnvperf_", "libcuinj"});
}

bool Frame::is_in_nccl() const {
    return starts_with_any(base_name(module), {"libnccl"}) || function.starts_with("ncclProxy");
}

bool Frame::is_in_pytorch_cuda_core() const { return base_name(module).starts_with("libc10_cuda"); }

const Frame* Stack::call_site() const {
    const auto own = std::ranges::find_if_not(frames, &Frame::is_in_library);
    if (own != frames.end()) return &*own;
    const auto python = std::ranges::find_if(frames, &Frame::is_python);
    if (python != frames.end()) return &*python;
    // Autograd's thread for a GPU has no Python frames, and the node says most.
    for (const char* prefix :
         {"torch::autograd::generated::", "torch::autograd::Engine::evaluate_function"}) {
        const auto node = std::ranges::find_if(
            frames, [&](const Frame& frame) { return frame.function.starts_with(prefix); });
        if (node != frames.end()) return &*node;
    }
    return frames.empty() ? nullptr : frames.data();
}

bool Stack::has(std::string_view function, std::string_view file) const {
    return std::ranges::any_of(
        frames, [&](const Frame& frame) { return frame.function == function && frame.is_in(file); });
}

std::string Stack::signature() const {
    std::string text;
    for (const Frame& frame : frames) {
        // Without a line, only the offset tells two calls in one function apart.
        text += frame.line != 0 ? fmt::format("{} {}:{}\n", frame.function, frame.file, frame.line)
                                : fmt::format("{} {}+{}\n", frame.function, frame.module, frame.offset);
    }
    return text;
}

}  // namespace gputrace
