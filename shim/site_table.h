// The ledger's sites, by resource, device and stack. When there is no room, one that holds nothing, has never
// held much or for long, and has not been used for a while makes way.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/format/resources.h"

namespace gputrace::shim {

enum class SiteId : uint32_t { none = 0 };

inline constexpr uint64_t kQuietSteps = 1024;

struct SiteKey {
    format::Resource resource;
    int16_t device;
    format::StackId stack;
};

struct Site {
    format::SiteRecord* record;
    std::atomic<uint64_t> key;
    std::atomic<uint64_t> last_release_step;
    std::atomic<uint32_t> claims;
    std::atomic<bool> has_lasted;  // it has held something for more than kQuietSteps
    std::atomic_flag is_sampling;
};

// Finds or makes it; none if there is no room. It stays that site until each claim has been dropped.
SiteId claim_site(SiteKey key, format::Ticks time, uint64_t step);
void drop_claim(SiteId id);
Site& site_at(SiteId id);

// Null if there is none. It has no claim, so its numbers may soon be another site's.
format::SiteRecord* peek_at_site(SiteKey key);

// The host's resources have a share of the sites, so that they cannot crowd out the devices'.
bool are_host_sites_scarce();

void restart_sites_after_fork();

}  // namespace gputrace::shim
