// How a driver function is defined, and what every one of them does first.
#pragma once

#include "tests/simulated/driver/state.h"

namespace simulated {

// A row of cuGetProcAddress's table. Constructing it adds it.
struct Variant {
    Variant(const char* public_name, int first_version, bool is_per_thread, void* address);
    const char* name;
    int since;
    bool per_thread;
    void* function;
    const Variant* next;
};

enum class Needs : uint8_t { nothing, init, context };

// Holds the driver's lock, after any stall that the settings ask for.
class Call {
public:
    Call(const char* symbol, Needs needs);
    ~Call();
    Call(const Call&) = delete;

    // Lets go of the lock until that work is done. Handles may be stale afterwards.
    void await(const Backlog& backlog);

    CUresult refusal = CUDA_SUCCESS;  // why the function must not run
    CUcontext context = nullptr;      // valid if the call needs one
    CUstream null_stream = CU_STREAM_LEGACY;
};

}  // namespace simulated

#define TRY(expression) \
    if (CUresult failure = (expression)) return failure

#define ENTER(needs)                                         \
    simulated::Call call(__func__, simulated::Needs::needs); \
    TRY(call.refusal)

#define DRIVER_SYMBOL(name, symbol, since, per_thread, parameters)                          \
    extern "C" CUresult symbol parameters;                                                  \
    static const simulated::Variant row_##symbol(#name, since, per_thread, (void*)&symbol); \
    CUresult symbol parameters

// Opens the definition of the export name##suffix, which is `name` from version `since` on.
#define API(name, suffix, since, parameters) DRIVER_SYMBOL(name, name##suffix, since, false, parameters)

// Defines a function that returns one expression.
#define API_NEEDING(needs, name, suffix, since, parameters, ...)  \
    DRIVER_SYMBOL(name, name##suffix, since, false, parameters) { \
        ENTER(needs);                                             \
        return __VA_ARGS__;                                       \
    }                                                             \
    static_assert(true)

// Defines a function that needs a context, and its twin for which a null stream is the thread's own.
#define API_WITH_TWIN(name, suffix, twin, since, parameters, ...)                            \
    DRIVER_SYMBOL(name, name##suffix, since, false, parameters) {                            \
        ENTER(context);                                                                      \
        return __VA_ARGS__;                                                                  \
    }                                                                                        \
    DRIVER_SYMBOL(name, name##suffix##twin, since < 7000 ? 7000 : since, true, parameters) { \
        ENTER(context);                                                                      \
        call.null_stream = CU_STREAM_PER_THREAD;                                             \
        return __VA_ARGS__;                                                                  \
    }                                                                                        \
    static_assert(true)
