#include "interposers/cuda/library_hook.h"

#include <dlfcn.h>

#include <cstring>
#include <span>

#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"
#include "shim/kept_symbol.h"

namespace gputrace::interposers {

// The linker marks the ends of the section that the rows are listed in.
extern "C" [[gnu::visibility("hidden")]] LibraryHook* const __start_gputrace_hooks[];
extern "C" [[gnu::visibility("hidden")]] LibraryHook* const __stop_gputrace_hooks[];
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];
extern "C" [[gnu::visibility("hidden")]] const char _end[];

namespace {

struct CallSite {
    const LibraryHook* hook;
    uintptr_t caller;
    shim::KeptSymbol real;
};

constinit shim::Pool<CallSite, 1 << 18> call_sites{};
constinit shim::HashIndex call_site_index{};

std::span<LibraryHook* const> hooks() { return {__start_gputrace_hooks, __stop_gputrace_hooks}; }

bool may_substitute(const void* real) {
    // A driver that is linked without -Bsymbolic hands out our exports by itself.
    const bool is_ours =
        real >= static_cast<const void*>(__ehdr_start) && real < static_cast<const void*>(_end);
    return real != nullptr && !is_ours && shim::start_recording() && !shim::settings.skips(shim::Part::cuda);
}

void* entry_bound_to(LibraryHook& hook, void* real, bool may_bind) {
    for (unsigned i = 0; i < LibraryHook::kBindings; ++i) {
        void* bound = hook.bound[i].load();
        if (bound == nullptr && may_bind && hook.bound[i].compare_exchange_strong(bound, real)) bound = real;
        if (bound == real) return hook.entries[i];
    }
    return nullptr;
}

void* or_unhooked(void* entry, void* real) {
    if (entry == nullptr) shim::count_loss(format::Loss::cuda_variants);
    return entry != nullptr ? entry : real;
}

LibraryHook* hook_for(const char* symbol) {
    if (symbol == nullptr || (std::strncmp(symbol, "cu", 2) != 0 && std::strncmp(symbol, "nccl", 4) != 0))
        return nullptr;
    for (LibraryHook* hook : hooks()) {
        if (std::strcmp(hook->symbol, symbol) == 0) return hook;
    }
    return nullptr;
}

}  // namespace

void* real_function(const LibraryHook& hook, uintptr_t caller) {
    const uint64_t hash = shim::hash_of(caller, address_of(&hook));
    const auto matches = [&](uint32_t i) {
        return call_sites[i].caller == caller && call_sites[i].hook == &hook;
    };
    const auto search = [&] {
        return shim::library_symbol(hook.symbol, hook.version, caller, shim::is_forked_child());
    };
    uint32_t index = call_site_index.find(hash, matches);
    if (index != 0) [[likely]]
        return call_sites[index].real.get(caller, search);
    if ((index = call_sites.add()) == 0) return search();
    CallSite& site = call_sites[index];
    site.hook = &hook;
    site.caller = caller;
    call_site_index.insert(hash, index, matches);
    return site.real.get(caller, search);
}

void* function_behind_wrapper(const LibraryHook& hook, uintptr_t caller) {
    return shim::library_symbol(hook.symbol, hook.version, caller, shim::is_forked_child(),
                                shim::Match::as_dlvsym);
}

bool is_hooked_symbol(const char* symbol) { return hook_for(symbol) != nullptr; }

void* substitute_symbol(const char* symbol, void* real) {
    LibraryHook* hook = hook_for(symbol);
    return hook != nullptr && may_substitute(real) ? or_unhooked(entry_bound_to(*hook, real, true), real)
                                                   : real;
}

// One name has several forms, by version and stream flag. Only the address says which one this is.
void* substitute_variant(const char* name, void* real) {
    if (name == nullptr || !may_substitute(real)) return real;
    bool is_hooked = false;
    for (const bool may_bind : {false, true}) {
        for (LibraryHook* hook : hooks()) {
            if (hook->layer != Layer::driver ||
                (std::strcmp(hook->name, name) != 0 && std::strcmp(hook->symbol, name) != 0))
                continue;
            is_hooked = true;
            if (may_bind && !shim::is_exported_as(hook->symbol, real, shim::is_forked_child())) continue;
            if (void* entry = entry_bound_to(*hook, real, may_bind)) return entry;
        }
    }
    return is_hooked ? or_unhooked(nullptr, real) : real;
}

}  // namespace gputrace::interposers
