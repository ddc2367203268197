// The data of each picture. Each is null if there is nothing to draw.
#pragma once

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/wait_graph.h"
#include "analyzer/output/history.h"
#include "analyzer/page/cast.h"
#include "analyzer/page/stack_table.h"

namespace gputrace::page {

struct Subject {
    const Run& run;
    const Findings& findings;
    const WaitGraph& waits;
    const Cast& cast;
    StackTable& stacks;
};

Json wait_diagram(const Subject& subject);
Json lock_diagram(const Subject& subject);
Json charts(const Subject& subject);
Json lanes(const Subject& subject, const output::History& history);
Json rank_grid(const Subject& subject);

// Times on the page are in seconds since the run began.
inline double seconds(Time time) { return std::chrono::duration<double>(time).count(); }

}  // namespace gputrace::page
