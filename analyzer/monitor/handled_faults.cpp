#include "analyzer/monitor/handled_faults.h"

#include <algorithm>

namespace gputrace::monitor {
namespace {

HandledFault describe(const siginfo_t& details, const Walk& walk, const Subject& subject,
                      Instruments& instruments) {
    const bool was_sent = details.si_code <= 0;
    return {details.si_signo, details.si_code, was_sent ? 0 : reinterpret_cast<uint64_t>(details.si_addr),
            was_sent ? details.si_pid : 0, instruments.stack_of(walk, subject.python_frames)};
}

std::optional<HandledFault> repeated_fault(const Subject& subject, Instruments& instruments) {
    const std::vector<Subject::Fault>& faults = subject.faults;
    const auto is_like_the_first = [&](const Subject::Fault& fault) {
        return fault.details.si_addr == faults[0].details.si_addr &&
               fault.walk.addresses == faults[0].walk.addresses;
    };
    if (faults.size() < 2 || !std::ranges::all_of(faults, is_like_the_first)) return std::nullopt;
    HandledFault fault = describe(faults[0].details, faults[0].walk, subject, instruments);
    fault.repeats = true;
    return fault;
}

// The recorder's handler is in front of the program's for faults alone, and has the kernel give the details.
// A handler can fault in turn, so it is the outermost that counts.
std::optional<HandledFault> enclosing_fault(const Subject& subject, Instruments& instruments) {
    const std::vector<uint64_t>& addresses = subject.walk.addresses;
    for (auto struck = std::ssize(addresses) - 1; struck >= 2; --struck) {
        const Region* handler = instruments.memory.region_of(addresses[struck - 2]);
        if (handler == nullptr || !handler->is_ours() ||
            !is_signal_return(instruments.memory, addresses[struck - 1]))
            continue;
        const std::optional<siginfo_t> details =
            signal_that_struck(instruments.memory, subject.call.stack_pointer, addresses[struck]);
        if (!details) return std::nullopt;
        const Walk before{{addresses.begin() + struck, addresses.end()}, subject.walk.is_cut_short};
        return describe(*details, before, subject, instruments);
    }
    return std::nullopt;
}

}  // namespace

std::optional<HandledFault> handled_fault(const Subject& subject, Instruments& instruments) {
    if (subject.activity == Activity::spinning) return repeated_fault(subject, instruments);
    return subject.call.is_blocked() ? enclosing_fault(subject, instruments) : std::nullopt;
}

}  // namespace gputrace::monitor
