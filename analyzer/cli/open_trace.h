#pragma once

#include "analyzer/cli/commands.h"
#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace::cli {

// The run that a request names. Throws InputError.
struct OpenTrace {
    explicit OpenTrace(const Request& request);

    read::Recording recording;
    Run run;
};

}  // namespace gputrace::cli
