// `gputrace export`: a run in other tools' formats. docs/pictures.md describes them.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/events.h"

namespace gputrace::exports {

void write_perfetto(std::ostream& stream, const Run& run, const Findings& findings,
                    const std::vector<Event>& events);

// `path` is an empty file. Throws if it cannot be written.
void write_sqlite(const std::string& path, const Run& run, const Findings& findings,
                  const std::vector<Event>& events);

}  // namespace gputrace::exports
