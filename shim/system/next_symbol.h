// Finds the function that a hook stands in front of, by reading the loaded objects' symbol tables.
// Unlike dlsym this does not allocate, erase a pending dlerror or wait for another thread's dlopen, and
// it sees libraries that were loaded RTLD_LOCAL.
#pragma once

namespace gputrace::shim {

// The first definition after the shim among the objects loaded at start-up. Takes no lock, so `name`
// must be one that libc defines: the search must end before it reaches objects that can be unloaded.
void* next_libc_symbol(const char* name);

// `name` as defined by the very object that provides next_libc_symbol(`sibling`), or null.
void* symbol_beside(const char* sibling, const char* name);

// The first definition in any later object, preferring one of the given version. Briefly takes the
// lock on the loader's list of objects, except in a forked child.
void* next_library_symbol(const char* name, const char* version, bool is_forked_child = false);

// Whether an object ahead of the shim defines `name`, so that the shim's hook is never called.
bool is_defined_ahead(const char* name);

}  // namespace gputrace::shim
