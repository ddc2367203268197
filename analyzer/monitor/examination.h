// One process of a snapshot: its threads while they are watched, and what is written down of them.
#pragma once

#include <map>
#include <vector>

#include "analyzer/monitor/descriptors.h"
#include "analyzer/monitor/outsiders.h"
#include "analyzer/monitor/snapshot.h"
#include "analyzer/monitor/subject.h"
#include "analyzer/read/recording.h"

namespace gputrace::monitor {

class Examination {
public:
    Examination(const Member& member, read::Image& image, const symbols::OwnCode& own_code,
                const Brief& brief, SymbolCache& symbols);

    // While the process is still as it was seen: all that does not take long.
    void conclude(const Roster& roster, Descriptors& descriptors, Outsiders& outsiders,
                  read::Snapshot& snapshot);
    // Whether its main thread is in a loop that only waits and says so. It names no other stack.
    bool may_wait_aloud();
    // The same, if that thread has computed for long and written nothing.
    void add_glimpse(read::Snapshot& snapshot) const;
    // After that, the stacks and all that follows from them.
    void add_names(const Roster& roster, Descriptors& descriptors);

    std::vector<Subject> subjects;
    read::SeenProcess seen;

private:
    void enter_its_directory() const;
    const format::ThreadRecord* record_of(int32_t tid) const;
    void add_wait(const Subject& subject, const Roster& roster, Descriptors& descriptors,
                  read::SeenThread& thread);
    void add_outsider(Outsiders& outsiders, const Roster& roster, read::SeenThread& thread) const;
    int32_t owner_of(uint64_t futex) const;
    void freeze(read::SeenThread& thread) const;
    bool is_at_leisure(const read::SeenThread& thread) const;
    void add_patience(read::SeenThread& thread) const;
    void add_tasks_beside_tickers(const Subject& subject, read::SeenThread& thread);
    void add_tasks(const Subject& subject, Descriptors& descriptors, read::SeenThread& thread);
    void add_since(read::SeenThread& thread) const;
    bool was_there_before(const read::SeenThread& thread) const;

    const Member& member_;
    read::Image& image_;
    const Brief& brief_;
    Instruments instruments_;
    std::map<int32_t, format::ThreadRecord> first_records_;  // with the waits that have timed out since
    bool gives_work_ = false;
    Monotonic began_;
    format::Ticks began_ticks_;
};

}  // namespace gputrace::monitor
