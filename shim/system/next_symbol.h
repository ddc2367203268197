// Finds the function that a hook stands in front of, by reading the loaded objects' symbol tables.
// Unlike dlsym this does not allocate, erase a pending dlerror or wait for another thread's dlopen, and
// it sees libraries that were loaded RTLD_LOCAL.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "shim/system/loaded_file.h"

namespace gputrace::shim {

// The first definition after the shim among the objects loaded at start-up. Takes no lock, so `name`
// must be one that libc defines: the search must end before it reaches objects that can be unloaded.
// For a hook whose callers all ask for a version of glibc's, `is_glibc_s` leaves out namesakes that have
// another.
[[gnu::cold]] void* next_libc_symbol(const char* name, bool is_glibc_s = false);

// `name` as defined by the very object that provides next_libc_symbol(`sibling`), or null.
void* symbol_beside(const char* sibling, const char* name);

// The loader gives a caller that asks for a version a definition that has none. dlvsym does not.
enum class Match { as_the_loader, as_dlvsym };

// The definition that the code at `caller` would have been bound to without the shim. `version` may be
// null.
void* library_symbol(const char* name, const char* version, uintptr_t caller, bool is_forked_child,
                     Match match = Match::as_the_loader);
void* first_library_symbol(const char* name, bool is_forked_child);
bool is_exported_as(const char* name, const void* address, bool is_forked_child);

// `name` in the first library with this soname, past any preload that wraps it. Nothing if there is no such
// library.
std::optional<void*> symbol_of_library(const char* soname, const char* name, bool is_forked_child);

// The objects that have the code at these two addresses. `caller` may be 0. Empty if the callee was loaded at
// start-up: then it serves any caller for ever.
struct Ends {
    FileWitness caller;
    FileWitness callee;

    bool operator==(const Ends&) const = default;
};
Ends ends_of_call(uintptr_t caller, uintptr_t callee, bool is_forked_child);

// Around a dlclose, so that those five need not take the loader's lock at other times.
void begin_unloading();
void end_unloading();
void restart_symbol_search_after_fork();

// Counts calls of dlclose as they begin: another thread can load a library in the place of one that has gone
// before the call returns. A function's address holds until the count changes, if no call was under way
// between reading the count and searching. Sequentially consistent, for that order.
inline constinit std::atomic<uint32_t> library_closings{};
bool is_unloading();

// struct dl_find_object and _dl_find_object of glibc 2.35, which older headers lack.
struct FoundObject {
    uint64_t flags;
    uintptr_t begin;
    uintptr_t end;
    const link_map* object;
    uint64_t rest[12];
};
using FindObject = int (*)(uintptr_t, FoundObject*);

// Null before glibc 2.35.
FindObject object_finder();

// `name` as defined by the loaded object with this dynamic section, or null.
void* symbol_in(uintptr_t bias, const void* dynamic, const char* name);

// Whether an object ahead of the shim defines `name`, so that the shim's hook is never called.
bool is_defined_ahead(const char* name);

}  // namespace gputrace::shim
