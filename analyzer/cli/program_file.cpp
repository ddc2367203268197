#include "analyzer/cli/program_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <gelf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostInterpreters = 4;  // the kernel's limit

// The program that a script's first line names, past any `env`.
std::string interpreter_of(const fs::path& script) {
    char line[256] = {};
    std::ifstream(script).getline(line, sizeof line);
    if (line[0] != '#' || line[1] != '!') return "";
    std::istringstream words(line + 2);
    std::string program;
    words >> program;
    if (fs::path(program).filename() != "env") return program;
    for (std::string word; words >> word;) {
        if (!word.starts_with('-') && word.find('=') == std::string::npos) return word;
    }
    return program;
}

// What makes the loader ignore LD_PRELOAD, if anything.
const char* privilege_gained(const fs::path& program) {
    struct stat file {};
    struct statvfs mount {};
    if (stat(program.c_str(), &file) != 0 || statvfs(program.c_str(), &mount) != 0) return nullptr;
    if ((mount.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) return nullptr;
    if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
    if ((file.st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP) && file.st_gid != getgid())
        return "is setgid";
    if (getuid() != 0 && getxattr(program.c_str(), "security.capability", nullptr, 0) > 0)
        return "has file capabilities";
    return nullptr;
}

// Tells the loader itself, run as a program, from a static position-independent executable.
bool has_soname(Elf* elf, const GElf_Phdr& dynamic) {
    Elf_Data* entries = elf_getdata_rawchunk(elf, int64_t(dynamic.p_offset), dynamic.p_filesz, ELF_T_DYN);
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(entries, i, &entry) != nullptr; ++i) {
        if (entry.d_tag == DT_SONAME) return true;
    }
    return false;
}

const char* linking_obstacle(Elf* elf) {
    size_t count = 0;
    if (elf_kind(elf) != ELF_K_ELF || elf_getphdrnum(elf, &count) != 0 || count == 0) return nullptr;
    if (gelf_getclass(elf) != ELFCLASS64) return "is a 32-bit program";
    for (size_t i = 0; i < count; ++i) {
        GElf_Phdr segment;
        if (gelf_getphdr(elf, int(i), &segment) == nullptr) return nullptr;
        if (segment.p_type == PT_DYNAMIC && has_soname(elf, segment)) return nullptr;
        if (segment.p_type != PT_INTERP) continue;
        const Elf_Data* path =
            elf_getdata_rawchunk(elf, int64_t(segment.p_offset), segment.p_filesz, ELF_T_BYTE);
        if (path == nullptr) return nullptr;
        const std::string_view loader(static_cast<const char*>(path->d_buf), path->d_size);
        return loader.find("ld-musl") != std::string_view::npos ? "is linked against musl" : nullptr;
    }
    return "is statically linked";
}

const char* linking_obstacle(const fs::path& program) {
    const int file = open(program.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return nullptr;
    elf_version(EV_CURRENT);
    Elf* elf = elf_begin(file, ELF_C_READ, nullptr);
    const char* obstacle = linking_obstacle(elf);
    elf_end(elf);
    close(file);
    return obstacle;
}

}  // namespace

std::optional<fs::path> find_program(const std::string& name) {
    const auto is_runnable = [](const fs::path& path) {
        std::error_code error;
        return fs::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
    };
    if (name.find('/') != std::string::npos) return is_runnable(name) ? std::optional(name) : std::nullopt;
    const char* variable = std::getenv("PATH");
    std::istringstream folders(std::string(variable != nullptr ? variable : "/bin:/usr/bin") + ":");
    for (std::string folder; std::getline(folders, folder, ':');) {
        if (fs::path path = fs::path(folder.empty() ? "." : folder) / name; is_runnable(path)) return path;
    }
    return std::nullopt;
}

std::optional<std::string> why_not_preloadable(const std::string& name) {
    std::optional<fs::path> program = find_program(name);
    for (int depth = 0; program && depth < kMostInterpreters; ++depth) {
        const std::string interpreter = interpreter_of(*program);
        if (interpreter.empty()) break;
        program = find_program(interpreter);
    }
    if (!program) return std::nullopt;
    if (const char* privilege = privilege_gained(*program)) {
        return fmt::format(
            "{} {}, so the loader drops LD_PRELOAD and nothing will be recorded. If it is a launcher, put "
            "`gputrace run` after it; otherwise run a copy without that privilege",
            program->string(), privilege);
    }
    if (const char* obstacle = linking_obstacle(*program)) {
        return fmt::format(
            "{} {}, so it cannot be preloaded, and only programs that it starts will be recorded. To record "
            "it, build it as a 64-bit program that links glibc dynamically",
            program->string(), obstacle);
    }
    return std::nullopt;
}

}  // namespace gputrace::cli
