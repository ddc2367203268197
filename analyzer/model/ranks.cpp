#include "analyzer/model/ranks.h"

#include <fmt/format.h>

#include <algorithm>

namespace gputrace {

void add_ranks(const read::Recording&, Run&) {}  // SEAM

std::string as_ranges(std::vector<int> numbers, size_t most) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    std::vector<std::string> ranges;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        if (ranges.size() == most) {
            ranges.push_back(fmt::format("{} more", numbers.size() - first));
            break;
        }
        while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
        if (last == first + 1) last = first;
        ranges.push_back(first == last ? std::to_string(numbers[first])
                                       : fmt::format("{}-{}", numbers[first], numbers[last]));
    }
    std::string text;
    for (size_t i = 0; i < ranges.size(); ++i)
        text += (i == 0 ? "" : i + 1 == ranges.size() ? " and " : ", ") + ranges[i];
    return text;
}

}  // namespace gputrace
