#include "analyzer/cli/usage.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

namespace gputrace::cli {
namespace {

// CLI11 keeps them only in the type's name: "WHEN:{auto,always,never}".
std::vector<std::string> choices_in(const std::string& type) {
    const size_t open = type.find(":{");
    if (open == std::string::npos) return {};
    std::istringstream list(type.substr(open + 2, type.find('}', open) - open - 2));
    std::vector<std::string> choices;
    for (std::string choice; std::getline(list, choice, ',');) choices.push_back(choice);
    return choices;
}

Usage::Option describe(const CLI::Option& defined) {
    Usage::Option option;
    for (const std::string& name : defined.get_snames()) option.flags.push_back("-" + name);
    for (const std::string& name : defined.get_lnames()) option.flags.push_back("--" + name);
    const std::string type = defined.get_type_name();
    if (option.is_positional()) {
        option.value = defined.get_name(true);
        std::ranges::transform(option.value, option.value.begin(), toupper);
    } else if (defined.get_items_expected_max() > 0) {
        option.value = type.substr(0, type.find(':'));
    }
    option.choices = choices_in(type);
    option.description = defined.get_description();
    option.is_required = defined.get_required();
    option.repeats = defined.get_items_expected_max() > 1;
    return option;
}

// The footer's indented lines: a command, two or more spaces, and what it does.
std::vector<Usage::Example> examples_in(const std::string& footer) {
    std::vector<Usage::Example> examples;
    std::istringstream lines(footer);
    for (std::string line; std::getline(lines, line);) {
        const size_t gap = line.find("  ", 2);
        const size_t meaning = line.find_first_not_of(' ', gap);
        if (line.starts_with("  ") && meaning != std::string::npos)
            examples.push_back({line.substr(2, gap - 2), line.substr(meaning)});
    }
    return examples;
}

}  // namespace

Usage usage_of(const CLI::App& app) {
    Usage usage{app.get_name(), app.get_description(), {}, examples_in(app.get_footer()), {}};
    const auto is_shown = [](const auto* entry) { return !entry->get_group().empty(); };
    for (const CLI::Option* option : app.get_options(is_shown)) usage.options.push_back(describe(*option));
    for (const CLI::App* command : app.get_subcommands(is_shown))
        usage.commands.push_back(usage_of(*command));
    return usage;
}

}  // namespace gputrace::cli
