// The ways in which a program asks for a CUDA function's address. cudaGetDriverEntryPoint needs no hook:
// the runtime answers it through the cuGetProcAddress that it was given.
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "interposers/cuda/library_hook.h"

namespace gputrace::interposers {
namespace {

// Not logged: each copy of the runtime makes some 400 of these.
CUresult look_up(auto real, const char* name, void** function, auto... rest) {
    const CUresult result = real(name, function, rest...);
    if (result == CUDA_SUCCESS && function != nullptr) *function = substitute_variant(name, *function);
    return result;
}

}  // namespace

struct DlsymDecision {
    void* answer;
    void* (*real)(void*, const char*);
};

extern "C" [[gnu::used]] DlsymDecision gputrace_decide_dlsym(void* handle, const char* symbol) {
    static constinit Hook<void*(void*, const char*)> hook{{"dlsym", shim::Part::cuda}};
    // RTLD_NEXT is another tool's hook looking for what it stands in front of. RTLD_DEFAULT begins with the
    // global scope for us as for the caller, and if it is not there, the real dlsym has its turn.
    if (handle == RTLD_NEXT || !is_hooked_symbol(symbol)) return {nullptr, hook.real()};
    void* real = hook(handle, symbol);
    void* entry = substitute_symbol(symbol, real);
    return {entry != real ? entry : nullptr, hook.real()};
}

GPUTRACE_DEFINE_DLSYM(gputrace_decide_dlsym);

GPUTRACE_DRIVER_HOOK(cuGetProcAddress, cuGetProcAddress, PFN_cuGetProcAddress_v11030, look_up)
GPUTRACE_DRIVER_HOOK(cuGetProcAddress, cuGetProcAddress_v2, PFN_cuGetProcAddress_v12000, look_up)

}  // namespace gputrace::interposers
