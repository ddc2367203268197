// `report --html`. The C++ here decides what to show and writes it as JSON; the scripts in assets/ draw it,
// and only ever put its strings in text nodes.
#pragma once

#include <ostream>
#include <vector>

#include "analyzer/diagnoses/suppressions.h"
#include "analyzer/model/events.h"

namespace gputrace::page {

void write_page(std::ostream& stream, const Run& run, const Findings& findings,
                const std::vector<Suppressed>& suppressed, const std::vector<Event>& events);

}  // namespace gputrace::page
