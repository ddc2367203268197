// The user's own Python code can be installed, as it is in most containers. It then lies among the libraries,
// and only the way in which the job was started tells it from them.
#pragma once

#include <map>
#include <set>
#include <string>

#include "analyzer/read/recording.h"
#include "analyzer/symbols/frame.h"

namespace gputrace::symbols {

struct OwnCode {
    std::set<std::string, std::less<>> packages;
    std::set<std::string> entry_scripts;  // which an installer has written

    bool has_module(const std::string& path) const;

    // Sets its `owner`.
    void mark(Frame& frame) const;
};

// `command` has spaces between its arguments.
OwnCode own_code_in(std::string_view command);

// For each image, what GPUTRACE_OWN, its command and those of its ancestors name.
class OwnCodeOfRun {
public:
    explicit OwnCodeOfRun(const read::Recording& recording);

    const OwnCode& of(const read::Image& image);

private:
    const read::Image* parent_of(const read::Image& image) const;

    std::multimap<int32_t, const read::Image*> by_pid_;
    std::map<const read::Image*, OwnCode> known_;
};

}  // namespace gputrace::symbols
