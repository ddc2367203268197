// Native stacks of another process. Through libdw, which the analyzer has anyway and which, unlike
// libunwind's ptrace interface, walks a thread that has not been stopped.
#pragma once

#include <map>
#include <memory>

#include "analyzer/monitor/processor.h"
#include "analyzer/symbols/interleave.h"
#include "analyzer/symbols/module_symbols.h"

namespace gputrace::monitor {

// By path, for all processes of a snapshot.
using SymbolCache = std::map<std::string, symbols::ModuleSymbols>;

struct Walk {
    std::vector<uint64_t> addresses;  // innermost first, each inside its instruction
    bool is_cut_short = true;
};

class Unwinder {
public:
    Unwinder(const Remote& memory, int32_t pid, SymbolCache& symbols);
    Unwinder(const Unwinder&) = delete;
    Unwinder& operator=(const Unwinder&) = delete;
    ~Unwinder();

    Walk walk(const Moment& moment);

    // `interpreter` is an address in CPython's module, or 0.
    symbols::Path name(const Walk& walk, uint64_t interpreter);

    std::optional<std::string> variable_at(uint64_t address);

private:
    struct Attempt;
    struct Place {
        symbols::ModuleSymbols* symbols = nullptr;
        uint64_t offset = 0;
    };

    Attempt attempt(const Moment& moment, std::optional<uint64_t> frame_pointer);
    Place place_of(uint64_t address);

    const Remote& memory_;
    int32_t pid_;
    SymbolCache& symbols_;
    std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
    Attempt* current_ = nullptr;
};

}  // namespace gputrace::monitor
