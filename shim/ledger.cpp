#include "shim/ledger.h"

#include <algorithm>
#include <bit>

#include "shim/containers/hash_index.h"
#include "shim/faults/limits.h"
#include "shim/file/mapped_table.h"
#include "shim/file/set_table.h"

namespace gputrace::shim {
namespace {

using format::Sample;
using format::SiteRecord;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kMostAllocations = 1 << 22;

struct Allocation {
    std::atomic<uint64_t> handle;
    std::atomic<uint8_t> space;
    std::atomic<int16_t> device;
    std::atomic<uint64_t> owner;
    std::atomic<format::Ticks> time;
    SiteId site;
    uint64_t amount;
    format::AllocationRecord* record;
};

// By their index in the file.
constinit Pool<Allocation, kMostAllocations> allocations{};
constinit HashIndex allocation_index{};
constinit RecyclingTable<format::AllocationRecord, format::Table::allocations, kMostAllocations>
    allocation_records{};
constinit std::atomic<uint64_t> steps{};
constinit std::atomic<uint64_t> host_steps{};

std::atomic<uint64_t>& steps_of(format::Resource resource) {
    return is_of_the_host(resource) ? host_steps : steps;
}

uint64_t add_to(uint64_t& field, uint64_t amount) {
    return std::atomic_ref(field).fetch_add(amount, kRelaxed) + amount;
}

bool is_limited_by_system(format::Resource resource) {
    return is_of_the_host(resource) || resource == format::Resource::thread;
}

template <class Condition>
void mark_sites(Condition is_concerned) {
    for (uint32_t index = last_record(format::Table::sites); index > 0; --index) {
        auto* site = static_cast<SiteRecord*>(locate_record(format::Table::sites, index, sizeof(SiteRecord)));
        if (site == nullptr || !is_concerned(*site)) continue;
        commit(site->live_at_failure, std::atomic_ref(site->live).load(kRelaxed));
        commit(site->count_at_failure, std::atomic_ref(site->live_count).load(kRelaxed));
    }
}

bool in_one_stretch(const SiteRecord& site, format::Ticks a, format::Ticks b) {
    return (a - site.first) >> site.coarseness == (b - site.first) >> site.coarseness;
}

void merge_into(Sample& earlier, const Sample& later) {
    earlier = {later.time, later.level, std::min(earlier.low, later.low), std::max(earlier.high, later.high)};
}

void coarsen(SiteRecord& site) {
    while (site.sample_count == SiteRecord::kSamples && site.coarseness < 63) {
        ++site.coarseness;
        uint32_t kept = 1;
        for (uint32_t i = 1; i < site.sample_count; ++i) {
            if (in_one_stretch(site, site.samples[kept - 1].time, site.samples[i].time)) {
                merge_into(site.samples[kept - 1], site.samples[i]);
            } else {
                site.samples[kept++] = site.samples[i];
            }
        }
        commit(site.sample_count, kept);
    }
}

// If another thread is sampling this site, one point of the timeline is left out. The totals are exact.
void sample(Site& site, format::Ticks time) {
    // acquire: pairs with the clear below.
    if (site.is_sampling.test_and_set(std::memory_order_acquire)) return;
    SiteRecord& record = *site.record;
    coarsen(record);
    const uint32_t count = record.sample_count;
    const uint64_t level = std::atomic_ref(record.live).load(kRelaxed);
    const Sample latest{std::max(time, count == 0 ? record.first : record.samples[count - 1].time), level,
                        level, level};
    if (count != 0 && in_one_stretch(record, record.samples[count - 1].time, latest.time)) {
        merge_into(record.samples[count - 1], latest);
    } else if (count < SiteRecord::kSamples) {
        record.samples[count] = latest;
        commit(record.sample_count, count + 1);
    }
    site.is_sampling.clear(std::memory_order_release);
}

uint64_t hash_of_entry(const Allocation& allocation) {
    return hash_of(allocation.handle.load(kRelaxed), allocation.space.load(kRelaxed));
}

uint32_t find_allocation(Handle handle) {
    return allocation_index.find(hash_of(handle.value, handle.space), [&](uint32_t i) {
        return allocations[i].handle.load(kRelaxed) == handle.value &&
               allocations[i].space.load(kRelaxed) == handle.space;
    });
}

void make_findable(uint32_t index) {
    const Allocation& allocation = allocations[index];

    if (allocation_index.insert(hash_of_entry(allocation), index, [](uint32_t) { return false; }) != 0)
        return;
    // Its release would never be seen, and it would pass for a leak.
    count_loss(format::Loss::allocations);
    end_release(AllocationId(index), true, allocation.record->time);
}

}  // namespace

SiteId charge_site(format::Resource resource, int16_t device, format::StackId stack, uint64_t amount,
                   format::Ticks time) {
    const uint64_t step = steps_of(resource).fetch_add(1, kRelaxed) + 1;
    SiteId site = claim_site({resource, device, stack}, time, step);
    if (site == SiteId::none) {
        // Without its stack, it still counts towards the device's total.
        count_loss(format::Loss::allocations);
        site = claim_site({resource, device, format::StackId::none}, time, step);
    }
    if (site == SiteId::none) return site;
    SiteRecord& record = *site_at(site).record;
    add_to(record.acquired, amount);
    add_to(record.acquired_count, 1);
    const uint64_t count = add_to(record.live_count, 1);
    commit(record.last_step, step);
    if (raise_to(record.peak, add_to(record.live, amount))) {
        const uint64_t rises = add_to(record.rises, 1);
        commit(record.count_at_peak, count);
        commit(record.last_rise, time);
        commit(record.last_rise_step, step);
        commit(record.emptied_by, format::StackId::none);
        // A site that may be leaking: the reader will want to know how much room is left.
        if (rises >= 16 && std::has_single_bit(rises) && is_limited_by_system(resource)) note_limits();
    }
    sample(site_at(site), time);
    return site;
}

void credit_site(SiteId site, uint64_t amount, format::Ticks time) {
    if (site == SiteId::none) return;
    Site& credited = site_at(site);
    SiteRecord& record = *credited.record;
    add_to(record.live, -amount);
    add_to(record.live_count, -uint64_t{1});
    const uint64_t step = steps_of(record.resource).load(kRelaxed);
    credited.last_release_step.store(step, kRelaxed);
    if (step > load_field(record.last_step) + kQuietSteps) credited.has_lasted.store(true, kRelaxed);
    sample(credited, time);
    drop_claim(site);
}

void record_allocation(const Acquisition& acquisition, format::StackId stack, format::Ticks time) {
    // A handle that is given out again has been released in some way that no hook saw.
    end_release(begin_release(acquisition.handle), true, time);
    const auto stored = allocation_records.take();
    Allocation* allocation = stored ? allocations.ensure(stored.index) : nullptr;
    if (allocation == nullptr) return count_loss(format::Loss::allocations);
    allocation->handle.store(acquisition.handle.value, kRelaxed);
    allocation->space.store(acquisition.handle.space, kRelaxed);
    allocation->device.store(acquisition.device, kRelaxed);
    allocation->time.store(time, kRelaxed);
    allocation->owner.store(acquisition.owner, kRelaxed);
    allocation->site = charge_site(acquisition.resource, acquisition.device, stack, acquisition.amount, time);
    allocation->amount = acquisition.amount;
    allocation->record = stored.record;
    stored->amount = acquisition.amount;
    stored->time = time;
    stored->site = uint32_t(allocation->site);
    commit(stored->handle, acquisition.handle.value);
    make_findable(stored.index);
}

int16_t device_of(Handle handle) {
    const uint32_t index = find_allocation(handle);
    return index == 0 ? format::kUnknownDevice : allocations[index].device.load(kRelaxed);
}

void release_owned(uint64_t owner, format::Ticks time) {
    for (uint32_t index = last_record(format::Table::allocations); index > 0; --index) {
        const Allocation* allocation = allocations.ensure(index);
        if (allocation == nullptr || allocation->owner.load(kRelaxed) != owner ||
            allocation->time.load(kRelaxed) > time)
            continue;
        if (allocation_index.erase(hash_of_entry(*allocation), index))
            end_release(AllocationId(index), true, time);
    }
}

uint64_t mark_failure(int16_t device) {
    mark_sites([&](const SiteRecord& site) {
        return site.device == device && !is_limited_by_system(site.resource);
    });
    return steps.load(kRelaxed);
}

void mark_host_failure() {
    mark_sites([](const SiteRecord& site) { return is_limited_by_system(site.resource); });
}

uint64_t live_count_at(format::Resource resource, format::StackId stack) {
    SiteRecord* site = peek_at_site({resource, format::kUnknownDevice, stack});
    return site == nullptr ? 0 : std::atomic_ref(site->live_count).load(kRelaxed);
}

void count_host_step() { host_steps.fetch_add(1, kRelaxed); }

Holding holding_of(AllocationId allocation) {
    const Allocation& held = allocations[uint32_t(allocation)];
    if (held.site == SiteId::none) return {format::Resource::mapping, format::StackId::none, held.amount};
    const SiteRecord& site = *site_at(held.site).record;
    return {site.resource, site.stack, held.amount};
}

bool empties_its_site(AllocationId allocation) {
    constexpr uint64_t kFewRises = 8;
    const Allocation& held = allocations[uint32_t(allocation)];
    if (held.site == SiteId::none) return false;
    SiteRecord& site = *site_at(held.site).record;
    const uint64_t live = load_field(site.live);
    const uint64_t half = load_field(site.peak) / 2;
    return live >= half && live - held.amount < half && load_field(site.rises) > kFewRises &&
           load_field(site.emptied_by) == format::StackId::none;
}

void note_emptying(AllocationId allocation, format::StackId stack) {
    commit(site_at(allocations[uint32_t(allocation)].site).record->emptied_by, stack);
}

AllocationId begin_release(Handle handle) {
    const uint32_t index = find_allocation(handle);
    return AllocationId(
        index != 0 && allocation_index.erase(hash_of(handle.value, handle.space), index) ? index : 0);
}

void end_release(AllocationId allocation, bool succeeded, format::Ticks time) {
    const auto index = uint32_t(allocation);
    if (index == 0) return;
    if (!succeeded) return make_findable(index);
    credit_site(allocations[index].site, allocations[index].amount, time);
    withdraw(allocations[index].record->handle);
    allocation_records.give_back(index);
}

void restart_ledger_after_fork() {
    restart_sites_after_fork();
    allocations.abandon();
    allocation_index.abandon();
    allocation_records.abandon();
    steps.store(0);
    host_steps.store(0);
}

}  // namespace gputrace::shim
