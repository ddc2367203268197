// cloudpickle, with which joblib, Dask and Ray send a function to a worker, keeps its name and its lines but
// not its file. That is one which another process of the run has been seen in.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/read/recording.h"
#include "analyzer/symbols/frame.h"

namespace gputrace::symbols {

// Whether that line, counted from 1, can be one of a Python function of this name.
bool is_line_of(std::string_view function, const std::vector<std::string>& lines, int line);

class SentFunctions {
public:
    explicit SentFunctions(const read::Recording& recording) : recording_(recording) {}

    // Gives it its file again, if just one fits.
    void restore_file(Frame& frame);

private:
    using Sources = std::map<std::string, std::vector<std::string>>;

    const Sources& sources();

    const read::Recording& recording_;
    std::optional<Sources> sources_;
};

}  // namespace gputrace::symbols
