// What each command prints. Each view's file has all of its forms.
#pragma once

#include <ostream>
#include <vector>

#include "analyzer/diagnoses/finding.h"
#include "analyzer/diagnoses/suppressions.h"
#include "analyzer/model/events.h"
#include "analyzer/model/run.h"

namespace gputrace::output {

struct Style {
    bool json = false;
    bool dot = false;   // `locks` only
    bool full = false;  // fold and omit nothing; JSON never does
};

const char* name_of(Severity severity);

void show_report(std::ostream& stream, const Style& style, const Run& run, const Findings& findings,
                 const std::vector<Suppressed>& suppressed = {});
// A line of a suppression file for each error and warning.
void show_suppressions(std::ostream& stream, const Findings& findings);
void show_locks(std::ostream& stream, const Style& style, const Run& run);
void show_leaks(std::ostream& stream, const Style& style, const Run& run);
void show_events(std::ostream& stream, const Style& style, const Run& run, const std::vector<Event>& events);
void show_stats(std::ostream& stream, const Style& style, const Run& run);

}  // namespace gputrace::output
