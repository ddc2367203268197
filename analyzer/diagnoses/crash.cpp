#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_crash(const Ending& ending) {
    return ending.kind == Ending::Kind::killed &&
           std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}, ending.code) != 0;
}

}  // namespace

Findings find_crash(const Evidence& evidence) {
    const Ending& ending = evidence.run.ending();
    if (!is_crash(ending)) return {};
    return {{"crash",
             Severity::error,
             fmt::format("Process {} crashed with {}.", evidence.run.processes[0].pid,
                         wording::signal(ending.code)),
             "`gputrace events --last 20` shows its last recorded calls.",
             {},
             {}}};
}

}  // namespace gputrace
