#pragma once

#include "analyzer/cli/commands.h"
#include "analyzer/model/run.h"
#include "analyzer/read/packed_trace.h"
#include "analyzer/read/recording.h"

namespace gputrace::cli {

// The folders of the job that a request names, up to date if it runs on this host. Throws InputError.
std::vector<read::RunFolder> chosen_folders(const Request& request, read::Unpacked& unpacked);

// The run that a request names. Throws InputError.
struct OpenTrace {
    explicit OpenTrace(const Request& request);

    read::Unpacked unpacked;
    read::Recording recording;
    Run run;
};

}  // namespace gputrace::cli
