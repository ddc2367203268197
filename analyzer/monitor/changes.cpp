#include "analyzer/monitor/changes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <ctime>
#include <numeric>

#include "analyzer/monitor/proc.h"
#include "shim/system/arch.h"

namespace gputrace::monitor {
namespace {

constexpr double kLeeway = 120;  // seconds: a deadline is a clock's reading too
constexpr size_t kMostRanges = 1024;
constexpr size_t kFewSamples = 5;

// From a pointer. CPython keeps an instance's attributes behind a pointer that lies before the object.
constexpr size_t kWordsBefore = 4;
constexpr size_t kWordsAfter = 10;

// What follows a mapping may be the kernel's clock, or the recorder's file.
size_t words_of_data(const Remote& memory, uint64_t address, size_t count) {
    const Region* first = memory.region_of(address);
    const Region* last = memory.region_of(address + 8 * count - 1);
    const bool stays_in_data =
        first == nullptr || first == last || (last != nullptr && last->is_writable && !last->is_ours());
    return stays_in_data ? count : std::min<size_t>(count, (first->end - address) / 8);
}

// The values of each word that advances, by its index.
std::map<size_t, std::vector<uint64_t>> advancing_words(const std::vector<std::vector<uint64_t>>& samples) {
    std::map<size_t, std::vector<uint64_t>> words;
    if (samples.size() < 2) return words;
    const Clocks clocks;
    size_t width = SIZE_MAX;
    for (const std::vector<uint64_t>& sample : samples) width = std::min(width, sample.size());
    std::vector<uint64_t> values;
    for (size_t i = 0; i < width; ++i) {
        values.clear();
        for (const std::vector<uint64_t>& sample : samples) {
            const bool is_in_timespec =
                (i != 0 && clocks.is_seconds(sample[i - 1]) && sample[i] < 1'000'000'000) ||
                (i + 1 < width && clocks.is_seconds(sample[i]) && sample[i + 1] < 1'000'000'000 &&
                 sample[i + 1] > 1000);
            values.push_back(sample[i] == samples[0][i] || is_in_timespec || clocks.is_reading(sample[i])
                                 ? samples[0][i]
                                 : sample[i]);
        }
        if (std::ranges::count(values, values[0]) != ptrdiff_t(values.size()) && advances(values))
            words.emplace(i, values);
    }
    return words;
}

bool is_a_count(const std::vector<uint64_t>& values) {
    return std::ranges::is_sorted(values) && values.back() < uint64_t{1} << 48;
}

// As those of a producer and its consumer do. Waiters count their attempts each at its own pace.
bool keep_step(const std::vector<uint64_t>& a, const std::vector<uint64_t>& b) {
    constexpr double kSlack = 0.005;
    const auto share = [](const std::vector<uint64_t>& count, size_t i) {
        return double(count[i] - count.front()) / double(count.back() - count.front());
    };
    size_t in_step = 0;
    for (size_t i = 0; i < std::min(a.size(), b.size()); ++i)
        in_step += std::abs(share(a, i) - share(b, i)) < kSlack ? 1 : 0;
    // Two ranges are read at different moments.
    return in_step * 4 >= a.size() * 3;
}

}  // namespace

bool advances(std::span<const uint64_t> values) {
    const size_t distinct = std::set(values.begin(), values.end()).size();
    size_t changes = 0;
    for (size_t i = 1; i < values.size(); ++i) changes += values[i] != values[i - 1] ? 1 : 0;
    if (values.size() < kFewSamples) return changes != 0;
    // A spin can be caught in a rare state first and in another last. Slow progress dwells on each value.
    size_t dwellings = 0;
    for (size_t i = 1; i < values.size(); ++i)
        dwellings += values[i] == values[i - 1] && (i == 1 || values[i - 2] != values[i]) ? 1 : 0;
    const bool never_comes_back = changes == distinct - 1;
    return (never_comes_back && (dwellings >= 3 || distinct >= 5 || distinct * 2 > values.size())) ||
           distinct * 3 > values.size() * 2;
}

Clocks::Clocks() : cycles_(double(shim::arch::cycles())) {
    for (const clockid_t clock : {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME}) {
        timespec now{};
        clock_gettime(clock, &now);
        seconds_.push_back(double(now.tv_sec));
    }
}

// Soon after a boot, small counters would pass for the monotonic clock.
bool Clocks::is_seconds(uint64_t word) const {
    return std::ranges::any_of(
        seconds_, [&](double now) { return std::abs(double(word) - now) < std::min(kLeeway, now / 20); });
}

bool Clocks::is_reading(uint64_t word) const {
    constexpr double kCyclesPerSecond = 4e9;
    return std::abs(double(word) - cycles_) < kLeeway * kCyclesPerSecond ||
           is_seconds(word / 1'000'000'000) || is_seconds(word / 1'000'000) ||
           std::abs(double(word) / 1000 - seconds_[0]) < kLeeway ||
           std::abs(double(word) - seconds_[0]) < kLeeway || std::ranges::any_of(seconds_, [&](double now) {
               return std::abs(std::bit_cast<double>(word) - now) < kLeeway;
           });
}

bool any_advances(const std::vector<std::vector<uint64_t>>& samples) {
    return !advancing_words(samples).empty();
}

bool any_is_ever_new(std::vector<std::vector<uint64_t>> samples) {
    // On a busy machine, a thread can be stopped again before it has got back to its own code.
    const size_t taken = samples.size();
    samples.erase(std::unique(samples.begin(), samples.end()), samples.end());
    if (samples.size() * 2 < taken) return false;
    const Clocks clocks;
    for (size_t i = 0; !samples.empty() && i < samples[0].size(); ++i) {
        std::set<uint64_t> values;
        for (const std::vector<uint64_t>& sample : samples)
            values.insert(clocks.is_reading(sample[i]) ? 0 : sample[i]);
        if (values.size() == samples.size() && values.size() > 1) return true;
    }
    return false;
}

void Surroundings::add_range(uint64_t address, size_t count, int depth) {
    const std::vector<uint64_t> words = memory_->words(address, words_of_data(*memory_, address, count));
    ranges_.try_emplace(address, Range{words.size(), {}, {}});
    add_pointees(words, depth);
}

void Surroundings::add_variables(uint64_t address, size_t count, int depth) {
    add_range(address, count, depth);
    Range& range = ranges_.at(address);
    range.values.resize(range.count);
    std::iota(range.values.begin(), range.values.end(), 0);
}

void Surroundings::add_frame(const PythonFrame& frame, int depth) {
    if (objects_ == nullptr) return add_variables(frame.locals, frame.slots, depth);
    const uint64_t variables = std::min(frame.variables, frame.slots);
    if (variables != 0) add_variables(frame.locals, variables, depth);
    std::vector<uint64_t> values = add_words(frame.locals + 8 * variables, frame.slots - variables);
    if (!values.empty()) ranges_.at(frame.locals + 8 * variables).values.clear();
    std::erase_if(values, [&](uint64_t word) { return objects_->type_name(word / 8 * 8).empty(); });
    add_pointees(values, depth);
}

// Returns what they hold, unless they are watched already.
std::vector<uint64_t> Surroundings::add_words(uint64_t address, size_t count) {
    if (count == 0 || ranges_.contains(address)) return {};
    std::vector<uint64_t> found = memory_->words(address, words_of_data(*memory_, address, count));
    // The recorder's own state changes with every call, and points into its file.
    const auto is_ours = [&](uint64_t word) {
        const Region* region = memory_->region_of(word);
        return region != nullptr && region->is_ours();
    };
    if (std::ranges::any_of(found, is_ours)) return {};
    Range& range = ranges_.emplace(address, Range{found.size(), {}, {}}).first->second;
    for (size_t i = 0; objects_ != nullptr && i < found.size(); ++i) {
        if (objects_->is_value(found[i])) range.values.push_back(i);
    }
    return found;
}

// Breadth first, so that the limit cuts off what is farthest away.
void Surroundings::add_pointees(std::span<const uint64_t> words, int depth) {
    for (std::vector level(words.begin(), words.end()); depth > 0; --depth) {
        std::vector<uint64_t> next;
        for (const uint64_t word : level) {
            const Region* region = memory_->region_of(word);
            if (region == nullptr || !region->is_writable || region->is_ours() ||
                ranges_.size() >= kMostRanges)
                continue;
            const uint64_t aligned = word / 8 * 8;
            const PythonObjects::Words around{std::max(region->begin, aligned - kWordsBefore * 8),
                                              kWordsBefore + kWordsAfter};
            for (const auto& part : objects_ != nullptr ? objects_->state_of(aligned) : std::vector{around}) {
                const std::vector<uint64_t> found = add_words(part.address, part.count);
                if (part.is_followed) next.insert(next.end(), found.begin(), found.end());
            }
        }
        level = std::move(next);
    }
}

void Surroundings::sample() {
    for (auto& [address, range] : ranges_) {
        std::vector<uint64_t>& words = range.samples.emplace_back(memory_->words(address, range.count));
        words.resize(range.count);
        for (const size_t i : range.values) {
            // A float's value, a text's length, or an int's size and first digit. The rest of that word is
            // not initialized.
            const auto value = memory_->read<std::array<uint64_t, 2>>(words[i] + object_header_)
                                   .value_or(std::array<uint64_t, 2>{});
            words.insert(words.end(), {value[0], value[0] <= 16 ? uint32_t(value[1]) : 0});
        }
    }
    ++samples_;
}

// Code that turns a deadline into a timespec leaves its nanoseconds lying about.
std::set<uint64_t> Surroundings::fractions_of_seconds() const {
    const Clocks clocks;
    std::set<uint64_t> fractions;
    for (const auto& [address, range] : ranges_) {
        for (const std::vector<uint64_t>& sample : range.samples) {
            for (const uint64_t word : sample) {
                if (clocks.is_seconds(word / kSecond) && word % kSecond != 0)
                    fractions.insert(word % kSecond);
            }
        }
    }
    return fractions;
}

bool Surroundings::has_a_rising_number() const {
    return std::ranges::any_of(ranges_, [](const auto& entry) {
        return std::ranges::any_of(advancing_words(entry.second.samples), [&](const auto& word) {
            return word.first >= entry.second.count && std::ranges::is_sorted(word.second);
        });
    });
}

uint64_t Surroundings::sum_of_numbers() const {
    uint64_t sum = 0;
    for (const auto& [address, range] : ranges_) {
        if (!range.samples.empty())
            sum = std::accumulate(range.samples[0].begin() + ptrdiff_t(range.count), range.samples[0].end(),
                                  sum);
    }
    return sum;
}

bool Surroundings::shows_work_of_a_team(uint64_t stack_pointer) const {
    constexpr size_t kMostCounts = 64;
    // By address, since ranges overlap.
    std::map<uint64_t, std::vector<uint64_t>> counts;
    for (const auto& [address, range] : ranges_) {
        if (memory_->region_of(address) == memory_->region_of(stack_pointer)) continue;
        for (const auto& [index, values] : advancing_words(range.samples)) {
            if (!is_a_count(values)) return true;
            if (counts.size() < kMostCounts) counts.emplace(address + 8 * index, values);
        }
    }
    for (auto one = counts.begin(); one != counts.end(); ++one) {
        if (std::any_of(counts.begin(), one,
                        [&](const auto& other) { return keep_step(one->second, other.second); }))
            return true;
    }
    return false;
}

bool Surroundings::has_advanced(const std::set<uint64_t>& futexes) const {
    constexpr uint64_t kReach = sizeof(pthread_cond_t);
    const std::set<uint64_t> fractions = fractions_of_seconds();
    return std::ranges::any_of(ranges_, [&](const auto& entry) {
        const auto& [address, range] = entry;
        std::vector<std::vector<uint64_t>> samples = range.samples;
        for (size_t i = 0; i < range.count; ++i) {
            const auto futex = futexes.lower_bound(address + 8 * i - 7);
            const auto is_fraction = [&](const auto& sample) { return fractions.contains(sample[i]); };
            const auto ignored = ignored_.upper_bound(address + 8 * i);
            if ((futex != futexes.end() && *futex <= address + 8 * i + kReach) ||
                (ignored != ignored_.end() && ignored->second <= address + 8 * i) ||
                std::ranges::all_of(samples, is_fraction)) {
                for (std::vector<uint64_t>& sample : samples) sample[i] = 0;
            }
        }
        return any_advances(samples);
    });
}

}  // namespace gputrace::monitor
