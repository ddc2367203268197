#include "shim/file/environment.h"

#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "shim/system/kernel.h"

extern "C" void* __libc_stack_end;  // NOLINT(bugprone-reserved-identifier): the loader's

namespace gputrace::shim {
namespace {

// With its equals sign.
std::string_view name_in(std::string_view assignment) {
    return {assignment.data(), assignment.find('=') + 1};
}

bool assigns_the_same(std::string_view entry, const char* assignment) {
    return entry.starts_with(name_in(assignment));
}

size_t size_of(char* const* environment) {
    size_t count = 0;
    while (environment[count] != nullptr) ++count;
    return count;
}

// As the kernel has laid out the arguments and the environment, at the top of the first stack.
bool is_from_exec(const void* address) {
    return address > __libc_stack_end && reinterpret_cast<uintptr_t>(address) < getauxval(AT_EXECFN);
}

// Some programs find it by walking past the end of their environment.
std::span<const ElfW(auxv_t)> auxiliary_vector_after(char* const* environment) {
    if (!is_from_exec(environment)) return {};
    const auto* first = reinterpret_cast<const ElfW(auxv_t)*>(environment + size_of(environment) + 1);
    size_t count = 0;
    while (first[count].a_type != AT_NULL) ++count;
    return {first, count + 1};
}

// setproctitle finds the arguments by the first string of `environ`, and takes as much room as its strings
// fill without a gap. So one that is replaced stays where it is, under another name. Runtimes such as Go's
// read the kernel's array instead, which gets the new one.
bool set_aside(char*& entry, char* assignment) {
    constexpr std::string_view kRetired = "GPUTRACE_WAS=";
    if (!is_from_exec(entry) || !is_from_exec(&entry) || name_in(entry).size() != kRetired.size())
        return false;
    std::ranges::copy(kRetired, entry);
    entry = assignment;
    return true;
}

}  // namespace

size_t room_for(char* const* environment, size_t added) { return size_of(environment) + added + 1; }

char** copy_with(char* const* environment, std::span<char* const> assignments, char** room) {
    char** end = std::remove_copy_if(environment, environment + size_of(environment), room, [&](char* entry) {
        return std::ranges::any_of(assignments, [&](char* one) { return assigns_the_same(entry, one); });
    });
    *std::ranges::copy(assignments, end).out = nullptr;
    return room;
}

void export_variables(std::span<char* const> assignments) {
    const std::span<char*> entries(environ, size_of(environ));
    const auto is_there = [&](const char* assignment) {
        const auto first =
            std::ranges::find_if(entries, [&](char* entry) { return assigns_the_same(entry, assignment); });
        return first != entries.end() && std::strcmp(*first, assignment) == 0;
    };
    if (std::ranges::all_of(assignments, is_there)) return;
    const auto auxiliary = auxiliary_vector_after(environ);
    auto** room = static_cast<char**>(
        kernel::allocate(room_for(environ, assignments.size()) * sizeof(char*) + auxiliary.size_bytes()));
    if (room == nullptr) return;
    char** end = std::ranges::copy(entries, room).out;
    for (char* assignment : assignments) {
        if (is_there(assignment)) continue;
        for (char*& entry : entries) {
            if (assigns_the_same(entry, assignment) && !set_aside(entry, assignment))
                end = std::remove(room, end, entry);
        }
        *end++ = assignment;
    }
    *end = nullptr;
    std::ranges::copy(auxiliary, reinterpret_cast<ElfW(auxv_t)*>(end + 1));
    environ = room;
}

}  // namespace gputrace::shim
