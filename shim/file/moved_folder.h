// A trace can be moved while it is recorded. The recorder keeps no descriptor by which to follow it, but the
// kernel knows the present path of each mapped file.
#pragma once

#include <cstdint>

#include "shim/system/fixed_string.h"

namespace gputrace::shim {

// Where the run's live files are now. Slow once they have been moved.
Path& locate_run_folder(Path& path);

// For a new program, which is told the old path: replaces it if the run of its parent, or of the leader of
// its group or session, has left from there.
bool follow_relatives_folder(Path& folder, uint64_t folder_id);

}  // namespace gputrace::shim
