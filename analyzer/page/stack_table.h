// The stacks that a page shows, with each frame and its source stored once.
#pragma once

#include <map>
#include <string>

#include "analyzer/model/profiling.h"
#include "analyzer/output/json.h"

namespace gputrace::page {

using output::Json;

class StackTable {
public:
    explicit StackTable(const Profiling& profiling) : profiling_(profiling) {}

    // Its index; or null once the table has used its share of the page, so add the important ones first.
    Json add(const Stack& stack);

    // What the page shows of something that is selected.
    Json exhibit(const std::string& caption, const Stack& stack);

    Json json() const { return {{"frames", frames_}, {"stacks", stacks_}}; }

private:
    size_t index_of(const Frame& frame);

    const Profiling& profiling_;
    std::map<std::string, size_t> frame_index_;
    std::map<std::vector<size_t>, size_t> stack_index_;
    Json frames_ = Json::array();
    Json stacks_ = Json::array();
    size_t bytes_ = 0;
};

}  // namespace gputrace::page
