// Findings that the user already knows about. docs/pictures.md describes the file.
#pragma once

#include <istream>
#include <string>
#include <vector>

#include "analyzer/diagnoses/finding.h"

namespace gputrace {

// One line: "KIND" or "KIND: PLACE", both shell patterns.
struct Suppression {
    std::string kind;
    std::string place;   // empty for any
    std::string origin;  // "known.txt:3"
    bool is_used = false;
};

struct Suppressed {
    Finding finding;
    std::string origin;
};

// Throws InputError.
std::vector<Suppression> parse_suppressions(std::istream& lines, const std::string& file_name);

// Moves those that match out of `findings`.
std::vector<Suppressed> suppress(Findings& findings, std::vector<Suppression>& suppressions);

// A line that matches it: by function where that is telling, so that it outlasts edits to the source.
std::string suppression_for(const Finding& finding);

}  // namespace gputrace
