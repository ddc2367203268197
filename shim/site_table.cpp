#include "shim/site_table.h"

#include <algorithm>
#include <bit>

#include "shim/containers/hash_index.h"
#include "shim/file/mapped_table.h"
#include "shim/file/set_table.h"

namespace gputrace::shim {
namespace {

using format::SiteRecord;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kMostSites = 16384;
constexpr uint32_t kMostHostSites = 6144;
constexpr uint32_t kChangingHands = 1U << 31;  // in Site::claims

constinit Pool<Site, kMostSites> sites{};  // by their index in the file
constinit HashIndex site_index{};
constinit std::atomic<uint32_t> host_sites{};
constinit std::atomic<uint32_t> hand{};  // where the search for an idle site goes on

uint64_t word_of(SiteKey key) { return std::bit_cast<uint64_t>(key); }

auto has_key(uint64_t key) {
    return [key](uint32_t index) { return sites[index].key.load(kRelaxed) == key; };
}

// Without its past, a site that fills and empties by turns would look like a leak, and so would one that
// replaces what others held. So those stay until they have held nothing for half of all the steps.
bool is_idle(Site& site, bool is_host_s, uint64_t step) {
    constexpr uint64_t kFewRises = 8;
    // acquire: pairs with begin_site, and publishes `record`.
    const auto key = std::bit_cast<SiteKey>(site.key.load(std::memory_order_acquire));
    if (key.stack == format::StackId::none || is_of_the_host(key.resource) != is_host_s ||
        site.claims.load(kRelaxed) != 0)
        return false;
    const bool has_a_past = site.has_lasted.load(kRelaxed) || load_field(site.record->rises) >= kFewRises;
    return (!has_a_past || site.last_release_step.load(kRelaxed) < step / 2) &&
           load_field(site.record->last_step) + kQuietSteps < step &&
           load_field(site.record->count_at_failure) == 0;
}

void clear(SiteRecord& record) {
    withdraw(record.resource);
    count_loss(format::Loss::allocations, record.acquired_count);
    for (uint64_t* field : {&record.acquired, &record.acquired_count, &record.peak, &record.rises,
                            &record.last_rise, &record.last_rise_step, &record.count_at_peak})
        store_field(*field, uint64_t{0});
    record.sample_count = record.coarseness = 0;
}

// Of the same kind, host's or not: the two have steps of their own. It is left marked as changing hands.
uint32_t take_idle_site(bool is_host_s, uint64_t step) {
    constexpr int kMostLooks = 32;
    const uint32_t count = std::min(last_record(format::Table::sites), kMostSites - 1);
    for (int look = 0; look < kMostLooks && count != 0; ++look) {
        const uint32_t index = hand.fetch_add(1, kRelaxed) % count + 1;
        Site* site = sites.ensure(index);
        uint32_t none = 0;
        // acquire: pairs with drop_claim.
        if (site == nullptr || !is_idle(*site, is_host_s, step) ||
            !site->claims.compare_exchange_strong(none, kChangingHands, std::memory_order_acquire))
            continue;
        site_index.erase(hash_of(site->key.load(kRelaxed)), index);
        clear(*site->record);
        site->has_lasted.store(false, kRelaxed);
        return index;
    }
    return 0;
}

uint32_t take_fresh_site(SiteKey key) {
    const bool has_stack = key.stack != format::StackId::none;
    if (is_of_the_host(key.resource) && has_stack && next_below(host_sites, kMostHostSites) == 0) return 0;
    const auto stored = append_record<SiteRecord>(format::Table::sites, kMostSites - (has_stack ? 256 : 0));
    Site* site = stored ? sites.ensure(stored.index) : nullptr;
    if (site == nullptr) return 0;
    site->record = stored.record;
    site->claims.store(kChangingHands, kRelaxed);
    return stored.index;
}

uint32_t begin_site(SiteKey key, format::Ticks time, uint64_t step) {
    uint32_t index = take_fresh_site(key);
    if (index == 0) index = take_idle_site(is_of_the_host(key.resource), step);
    if (index == 0) return 0;
    Site& site = sites[index];
    store_field(site.record->device, key.device);
    site.record->stack = key.stack;
    site.record->first = time;
    site.record->first_step = step;
    store_field(site.record->last_step, step);
    commit(site.record->resource, key.resource);
    // release, both: they pair with is_idle and claim_site.
    site.key.store(word_of(key), std::memory_order_release);
    site.claims.fetch_sub(kChangingHands, std::memory_order_release);
    return site_index.insert(hash_of(word_of(key)), index, has_key(word_of(key)));
}

}  // namespace

SiteId claim_site(SiteKey key, format::Ticks time, uint64_t step) {
    const uint64_t word = word_of(key);
    // Another thread may give it to another stack between the finding and the claim.
    for (int attempt = 0; attempt < 3; ++attempt) {
        uint32_t index = site_index.find(hash_of(word), has_key(word));
        if (index == 0) index = begin_site(key, time, step);
        if (index == 0) break;
        Site& site = sites[index];
        // acquire: pairs with begin_site.
        if (site.claims.fetch_add(1, std::memory_order_acquire) < kChangingHands &&
            site.key.load(kRelaxed) == word)
            return SiteId(index);
        drop_claim(SiteId(index));
    }
    return SiteId::none;
}

// release: pairs with take_idle_site.
void drop_claim(SiteId id) { site_at(id).claims.fetch_sub(1, std::memory_order_release); }

Site& site_at(SiteId id) { return sites[uint32_t(id)]; }

SiteRecord* peek_at_site(SiteKey key) {
    const uint32_t index = site_index.find(hash_of(word_of(key)), has_key(word_of(key)));
    return index != 0 ? sites[index].record : nullptr;
}

bool are_host_sites_scarce() { return host_sites.load(kRelaxed) > kMostHostSites / 2; }

void restart_sites_after_fork() {
    sites.abandon();
    site_index.abandon();
    host_sites.store(0);
}

}  // namespace gputrace::shim
