#include "analyzer/compare/differences.h"

#include <fmt/format.h>

#include <algorithm>

namespace gputrace::compare {
namespace {

std::set<std::string> sites_blamed_by(const Finding& finding) {
    std::set<std::string> sites;
    for (const Party& culprit : finding.culprits) sites.insert(site_key(culprit.stack, {}));
    return sites;
}

// Which members of a cycle or which of many workers are named can vary, so one shared culprit is enough.
bool is_same(const Finding& a, const Finding& b) {
    if (a.kind != b.kind || a.severity != b.severity) return false;
    const std::set<std::string> ours = sites_blamed_by(a);
    const std::set<std::string> theirs = sites_blamed_by(b);
    return (ours.empty() && theirs.empty()) ||
           std::ranges::any_of(ours, [&](const std::string& site) { return theirs.contains(site); });
}

void compare_findings(Differences& differences) {
    for (const size_t side : {1, 0}) {
        for (const Finding& finding : differences.sides[side]->findings) {
            const auto is_it = [&](const Finding& other) { return is_same(finding, other); };
            if (std::ranges::none_of(differences.sides[1 - side]->findings, is_it))
                differences.findings.push_back({side, &finding});
        }
    }
    std::ranges::stable_sort(differences.findings, {},
                             [](const FindingInOne& one) { return one.finding->severity; });
}

// An error whose stack goes through a library that is not the same on the other side.
std::string explain(const Differences& differences, const FindingInOne& one) {
    if (one.finding->severity != Severity::error || one.finding->culprits.empty()) return "";
    const std::string side = one.side == 0 ? "A" : "B";
    for (const Frame& frame : one.finding->culprits[0].stack.frames) {
        const Library module{frame.module, 0, ""};
        const auto library = std::ranges::find(differences.libraries, module.name(), &Setting::name);
        if (library == differences.libraries.end() || !library->is_significant) continue;
        return fmt::format(
            "{} {} in {}, which {}.", side, one.finding->kind == "crash" ? "crashed" : "failed",
            module.file(),
            library->values[1 - one.side] ? "is not the same in both runs" : "only " + side + " loaded");
    }
    return "";
}

template <class Item>
bool has_significant(const std::vector<Item>& items) {
    return std::ranges::any_of(items, &Item::is_significant);
}

}  // namespace

bool Differences::is_significant() const {
    const auto is_alarm = [](const FindingInOne& one) { return one.finding->severity != Severity::note; };
    return endings_differ || std::ranges::any_of(findings, is_alarm) || has_significant(libraries) ||
           has_significant(variables) || has_significant(devices) || has_significant(calls) ||
           has_significant(errors) || has_significant(waits) || has_significant(threads) ||
           has_significant(peaks) ||
           std::ranges::count(checks, CountCheck::Result::different, &CountCheck::result) != 0 ||
           (order.divergence && order.divergence->is_significant);
}

Differences differences_between(const Side& a, const Side& b) {
    Differences differences;
    differences.sides = {&a, &b};
    if (differences.has_profile()) {
        check_counts(differences);
    } else {
        differences.endings_differ =
            a.ending && b.ending && (a.ending->kind != b.ending->kind || a.ending->code != b.ending->code);
        compare_findings(differences);
        compare_settings(differences);
        compare_sites(differences);
    }
    differences.order = compare_order(differences);
    for (const FindingInOne& one : differences.findings) {
        if (differences.explanation.empty()) differences.explanation = explain(differences, one);
    }
    return differences;
}

}  // namespace gputrace::compare
