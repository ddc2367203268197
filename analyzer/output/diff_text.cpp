#include <algorithm>
#include <functional>

#include "analyzer/model/wording.h"
#include "analyzer/output/diff.h"
#include "analyzer/output/source.h"
#include "analyzer/output/text.h"

namespace gputrace::output {
namespace {

using namespace compare;
using Rows = std::vector<std::vector<std::string>>;

constexpr const char* kLetters[] = {"A", "B"};

// With its caller, which is often all that tells two sites of one helper apart.
std::string site_of(const Stack* stack) {
    const Frame* site = stack != nullptr ? stack->call_site() : nullptr;
    if (site == nullptr) return "";
    const Frame* end = stack->frames.data() + stack->frames.size();
    const Frame* caller =
        std::find_if_not(site + 1, end, [](const Frame& frame) { return frame.is_in_library(); });
    return shortened(wording::place(*stack), 70) +
           (caller == end ? "" : " from " + shortened(caller->name(), 30));
}

std::string call_of(const ThreadCalls::Step& step) {
    const std::string site = site_of(step.stack);
    return step.call + (site.empty() ? "" : " in " + site) +
           (step.result == 0 ? "" : fmt::format(", which returned {}", step.result));
}

class DiffText {
public:
    DiffText(std::ostream& stream, const Style& style, const Differences& differences)
        : text_(stream, style.full), is_full_(style.full), differences_(differences) {}

    void show() {
        show_headline();
        text_.blank();
        for (const size_t side : {0, 1}) show_side(side);
        show_findings();
        show_settings("Libraries", differences_.libraries, "libraries");
        show_settings("Variables", differences_.variables, "variables");
        show_settings("Devices", differences_.devices, "devices");
        show_checks();
        show_changes("Calls", differences_.calls);
        show_changes("Errors", differences_.errors);
        show_changes("Time waited", differences_.waits);
        show_changes("Threads and processes started", differences_.threads);
        show_changes("Held at peak", differences_.peaks);
        show_order();
        show_footer();
    }

private:
    const Side& side(size_t index) const { return *differences_.sides[index]; }

    void heading(const std::string& title) {
        text_.blank();
        text_.styled({{Tone::strong, title}});
    }

    void show_headline() {
        if (!differences_.is_significant())
            return text_.styled({{Tone::good, "No significant differences."}});
        std::string headline = "The two differ.";
        if (const auto& a = side(0).ending, &b = side(1).ending; a && b) {
            headline = differences_.endings_differ
                           ? fmt::format("A {}, and B {}.", wording::ending(*a), wording::ending(*b))
                           : fmt::format("The runs differ, though each {}.", wording::ending(*a));
        }
        if (!differences_.explanation.empty()) headline += " " + differences_.explanation;
        text_.paragraph({{Tone::strong, headline}}, 0);
    }

    void show_side(size_t index) {
        const Side& it = side(index);
        text_.line("{}: {}{}", kLetters[index], it.path, it.part.empty() ? "" : ", " + it.part);
        if (!it.command.empty()) text_.line("   {}", is_full_ ? it.command : shortened(it.command, 160));
        if (it.profile != nullptr) {
            text_.line("   {} of calls, recorded by {}{}{}", wording::duration(it.duration), it.profile->tool,
                       it.profile->version.empty() ? "" : " ", it.profile->version);
        } else if (it.ending) {
            text_.line("   {} after {}{}", wording::ending(*it.ending), wording::duration(it.duration),
                       it.profiler.empty() ? "" : ", under " + it.profiler);
        }
    }

    // Returns those to show, and counts the rest.
    template <class Item, class Matters>
    std::vector<const Item*> chosen(const std::vector<Item>& items, Matters matters) {
        std::vector<const Item*> result;
        for (const Item& item : items) {
            if (is_full_ || std::invoke(matters, item)) result.push_back(&item);
        }
        minor_ += items.size() - result.size();
        return result;
    }

    void show_findings() {
        const auto found = chosen(differences_.findings, [](const FindingInOne& one) {
            return one.finding->severity != Severity::note;
        });
        const size_t shown = text_.shown(found.size(), 4);
        for (size_t i = 0; i < shown; ++i) {
            const Finding& finding = *found[i]->finding;
            const Tone tone = finding.severity == Severity::error     ? Tone::error
                              : finding.severity == Severity::warning ? Tone::warning
                                                                      : Tone::note;
            text_.blank();
            text_.paragraph({{Tone::strong, fmt::format("Only in {}, ", kLetters[found[i]->side])},
                             {tone, fmt::format("{}: ", name_of(finding.severity))},
                             {Tone::plain, finding.summary}},
                            2);
            for (size_t k = 0; k < text_.shown(finding.culprits.size(), 2); ++k) {
                text_.line("  {} {}", wording::capitalized(finding.culprits[k].who),
                           finding.culprits[k].role);
                text_.stack(finding.culprits[k].stack, 6);
            }
        }
        text_.omitted(found.size() - shown, "findings");
    }

    void show_settings(const std::string& title, const std::vector<Setting>& settings,
                       const std::string& things) {
        const auto found = chosen(settings, &Setting::is_significant);
        if (found.empty()) return;
        heading(title);
        const size_t shown = text_.shown(found.size(), 10);
        Rows rows;
        for (size_t i = 0; i < shown; ++i) {
            const Setting& setting = *found[i];
            const bool is_in_both = setting.values[0] && setting.values[1];
            for (const size_t index : {0, 1}) {
                if (!setting.values[index]) continue;
                const std::string value =
                    is_full_ ? *setting.values[index] : shortened(*setting.values[index], 160);
                rows.push_back({is_in_both && index == 1 ? "" : setting.name,
                                (is_in_both ? "in " : "only in ") + std::string(kLetters[index]), value});
            }
        }
        text_.table("<><", rows);
        text_.omitted(found.size() - shown, things);
    }

    void show_changes(const std::string& title, const std::vector<Change>& changes) {
        const auto found = chosen(changes, &Change::is_significant);
        if (found.empty()) return;
        heading(title);
        const size_t shown = text_.shown(found.size(), 6);
        Rows rows = {{"", "A", "B", differences_.has_profile() ? "" : "call site"}};
        for (size_t i = 0; i < shown; ++i) {
            const Change& change = *found[i];
            const auto amount = [&](size_t index) {
                const uint64_t value = change.amounts[index];
                if (change.unit == Change::Unit::count || value == 0) return std::to_string(value);
                return change.unit == Change::Unit::bytes ? wording::bytes(value)
                                                          : wording::duration(Time(value));
            };
            rows.push_back({change.what, amount(0), amount(1), site_of(change.stack)});
        }
        text_.table("<>><", rows);
        text_.omitted(found.size() - shown, "sites");
    }

    void show_checks() {
        if (!differences_.has_profile()) return;
        heading("Calls by function");
        Rows rows = {{"", "A", "B", ""}};
        size_t unrecorded = 0;
        for (const CountCheck& check : differences_.checks) {
            if (check.result == CountCheck::Result::not_recorded && !is_full_) {
                ++unrecorded;
                continue;
            }
            const std::string verdict = check.result == CountCheck::Result::equal ? "equal"
                                        : check.result == CountCheck::Result::different
                                            ? "DIFFERENT"
                                            : "not compared: " + check.why;
            rows.push_back(
                {check.function, std::to_string(check.counts[0]), std::to_string(check.counts[1]), verdict});
        }
        if (rows.size() == 1) text_.line("  No function is recorded by both.");
        if (rows.size() > 1) text_.table("<>><", rows);
        text_.omitted(unrecorded, "that only one of them records");
    }

    void show_point(size_t index, const Divergence::Point& point) {
        const char* letter = kLetters[index];
        if (point.thread == nullptr) return text_.line("  {} has no such thread that uses CUDA.", letter);
        if (point.next != nullptr) {
            text_.line("  {} goes on with {}, and makes {} in all.", letter, call_of(*point.next),
                       wording::counted(point.length, "call"));
        } else if (point.thread->unfinished) {
            text_.line("  {} never returns from {}.", letter, call_of(*point.thread->unfinished));
        } else {
            text_.line("  {} makes no more.", letter);
        }
    }

    void show_order() {
        const OrderOfCalls& order = differences_.order;
        if (!order.divergence) {
            if (order.compared == 0) return;
            text_.blank();
            return text_.line(
                "{} {} {} the same in both, thread by thread{}.", order.is_partial ? "The first" : "All",
                wording::counted(order.compared, "CUDA call"), order.compared == 1 ? "is" : "are",
                order.is_partial ? "; later ones were not compared" : "");
        }
        const Divergence& divergence = *order.divergence;
        heading(fmt::format("CUDA calls first diverge at call {}{}", divergence.agreed + 1,
                            divergence.is_significant || differences_.is_significant()
                                ? ""
                                : ", which timing alone can explain"));
        const auto name = [&](size_t index) {
            return divergence.points[index].thread != nullptr ? divergence.points[index].thread->name
                                                              : "none";
        };
        text_.line("  Compared: {} in A, and {} in B.", name(0), name(1));
        if (divergence.last != nullptr)
            text_.line("  The last that agrees is {}.", call_of(*divergence.last));
        for (const size_t index : {0, 1}) show_point(index, divergence.points[index]);
    }

    void show_footer() {
        if (minor_ != 0 || !side(0).blind_spots.empty() || !side(1).blind_spots.empty()) text_.blank();
        if (minor_ != 0)
            text_.styled({{Tone::faint, fmt::format("Left out: {} (--full).",
                                                    wording::counted(minor_, "small difference"))}});
        for (const size_t index : {0, 1}) {
            const std::vector<std::string>& gaps = side(index).blind_spots;
            const size_t shown = text_.shown(gaps.size(), 4);
            for (size_t i = 0; i < shown; ++i) text_.line("Blind spot of {}: {}", kLetters[index], gaps[i]);
            text_.omitted(gaps.size() - shown, "blind spots");
        }
    }

    Text text_;
    bool is_full_;
    const Differences& differences_;
    size_t minor_ = 0;
};

}  // namespace

void show_diff_text(std::ostream& stream, const Style& style, const Differences& differences) {
    DiffText(stream, style, differences).show();
}

}  // namespace gputrace::output
