#include "analyzer/monitor/steps.h"

#include <algorithm>

#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {

bool Step::is(std::initializer_list<std::string_view> keywords) const {
    const auto end = std::ranges::find_if_not(text, symbols::is_in_identifier);
    return is_among({text.begin(), end}, keywords);
}

std::vector<Step> steps_of(std::span<const std::string> lines) {
    std::vector<Step> steps;
    for (Statement& whole : statements_of(lines)) {
        Step step{std::move(whole)};
        step.text.erase(0, step.text.find_first_not_of("} "));
        if (step.text.empty()) continue;
        const size_t head = step.is_head() ? head_of(step.text).size() : 0;
        const size_t body = head != 0 ? step.text.find_first_not_of(" {", head) : std::string::npos;
        steps.push_back({{step.depth, step.line, step.text.substr(0, body)}});
        if (body != std::string::npos) steps.push_back({{step.depth + 1, step.line, step.text.substr(body)}});
    }
    return steps;
}

Steps run_of(Steps steps, size_t depth) {
    return {steps.begin(), std::ranges::find_if(steps, [&](const Step& step) { return step.depth < depth; })};
}

}  // namespace gputrace::monitor
