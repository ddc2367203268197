// Keeps live files off network file systems. shim/format/live_folder.h has the layout.
#pragma once

#include "shim/system/fixed_string.h"

namespace gputrace::shim {

// Creates or joins the live folder of the run folder `folder`, and names it in `live`. False if the files
// should be written to the run folder itself.
bool enter_live_folder(char* const* environment, const Path& folder, Path& live);

}  // namespace gputrace::shim
