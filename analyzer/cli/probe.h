// `gputrace probe WHAT`: the small jobs that `gputrace doctor` runs under the recorder.
#pragma once

#include <ostream>
#include <string>

namespace gputrace::cli {

// As an exit status: the library to be tried is not on this machine.
inline constexpr int kProbeFoundNothing = 3;

// `what` is locks, cuda or nvml. Prints one line: what it found, or what failed.
int probe(std::ostream& stream, const std::string& what);

}  // namespace gputrace::cli
