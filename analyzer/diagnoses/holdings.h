// What call sites hold, for the findings about leaks and limits.
#pragma once

#include <string>
#include <vector>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/limits.h"

namespace gputrace {

// "150 threads, all still running", as of `time`.
std::string extent_of(const Run& run, const Site& site, uint64_t amount, uint64_t count, Time time);

// As site_party, but without the count of a sampled site, which is one of samples.
Party holder_party(const Run& run, const Site& site, std::string role, uint64_t amount, uint64_t count);

// What one site had of a limit when that was met.
struct Share {
    const Site* site;
    uint64_t amount;  // in the site's unit
    uint64_t count;
    uint64_t weight;  // in the limit's
    bool has_piled_up;
    bool is_left_behind = false;  // files that it mapped, and that may have outlived their mappings
};

// The few that matter, largest first: those that were piling up, or else those that held most.
std::vector<Share> shares_to_blame(const Evidence& evidence, const Exhaustion& exhaustion);

// Whether threads may have filled the address space by more than their stacks. glibc reserves 64 MiB for each
// that allocates, up to eight for each core.
bool may_be_arenas(const Run& run, const Exhaustion& exhaustion, const std::vector<Share>& shares);

// Whether memory ran out in a process whose heap was not sampled finely.
bool lacks_heap(const Run& run, const Exhaustion& exhaustion);

// "/dev/shm/cache has 5 GiB", if most of a full /dev/shm is in files that none of the job's mappings explain.
std::optional<std::string> files_in_the_way(const Evidence& evidence, const Exhaustion& exhaustion);

}  // namespace gputrace
