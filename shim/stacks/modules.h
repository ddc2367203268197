// The executable and libraries that stacks pass through.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/format/file.h"
#include "shim/stacks/frame_rule.h"
#include "shim/system/loaded_file.h"

namespace gputrace::shim {

struct Module {
    std::atomic<bool> loaded;
    format::ModuleId id;
    uintptr_t begin;
    uintptr_t end;
    uintptr_t bias;
    const uint8_t* eh_frame_header;
    FileWitness witness;
    std::atomic<uint64_t> fingerprint;  // of its address, path and build id
    bool is_interpreter;
    bool is_simple_queue;    // CPython's _queue
    CodeRange evaluator[2];  // an interpreter's main loop

    bool is_evaluator(uintptr_t pc) const { return evaluator[0].contains(pc) || evaluator[1].contains(pc); }
};

// Defined by the interposers, and called when a module first appears in a stack. True if it holds an
// interpreter, and then `evaluator` may have been set.
bool recognize_interpreter(Module& module);

// Counts unloadings, after which remembered stacks may be wrong.
inline std::atomic<uint32_t> module_epoch;

// Whether a stack has passed through it. Set before its module can be found.
inline std::atomic<bool> has_met_greenlet;

// The module of code that is on this thread's stack, and so cannot be unloaded meanwhile; or null.
// Never takes the loader's lock.
const Module* module_at(uintptr_t pc);

// Whether there have been so many that `module_at` gives null for a new one whose file is newer than the
// process.
bool are_modules_rationed();

// `name` as that module exports it, or null.
void* symbol_of(const Module& module, const char* name);

// The addresses of the library that the loader has put at `bias`, or none if its header is not there.
CodeRange extent_of_library(uintptr_t bias);

// After a dlclose: passes the addresses of each module that has gone to `forget`.
void notice_unloaded_modules(void (*forget)(uintptr_t begin, uintptr_t end));

}  // namespace gputrace::shim
