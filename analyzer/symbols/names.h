#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/symbols/frame.h"
#include "shim/format/file.h"

namespace gputrace {

namespace read {
struct Recording;
}

// A process image: its index among the run's, in the order in which they started.
enum class ProcessId : uint32_t {};

struct StackRef {
    ProcessId process{};
    format::StackId id = format::StackId::none;
    auto operator<=>(const StackRef&) const = default;
};

// Puts names to addresses, on demand: a run has far more stacks than any command shows.
class Names {
public:
    virtual ~Names() = default;
    virtual const Stack& stack(StackRef stack) = 0;
    virtual std::optional<std::string> variable(ProcessId process, uint64_t address) = 0;

    // Tells the user's frames from a library's, in a stack that has come from elsewhere.
    virtual void mark(ProcessId /*process*/, Stack& /*stack*/) {}

    // Why some of what has been asked for so far has no name, a sentence each.
    virtual std::vector<std::string> problems() const = 0;

    // The names of all frames, and of the variables that have been asked for, as a packed trace keeps them.
    virtual std::string pack() { return {}; }
};

// Reads the modules at their recorded paths, unless the trace was packed. `recording` must outlive the
// result.
std::unique_ptr<Names> names_for(const read::Recording& recording);

}  // namespace gputrace
