#include <fmt/format.h>

#include <algorithm>

#include "analyzer/cli/checks.h"
#include "analyzer/cli/commands.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"

namespace gputrace::cli {
namespace {

struct Subject {
    const char* name;
    Check (*check)();
    bool needs_preloading;
};

constexpr Subject kSubjects[] = {
    {"preloading", check_preloading, false},
    {"trace-folder", check_trace_folder, false},
    {"monitor", check_monitor, true},
    {"reading-processes", check_reading_processes, false},
    {"python", check_python, true},
    {"cuda", check_cuda, true},
    {"nvml", check_nvml, false},
    {"graphviz", check_graphviz, false},
};

constexpr const char* kStatusNames[] = {"ok", "note", "warning", "error"};

Check attempt(const Subject& subject, bool can_preload) {
    if (subject.needs_preloading && !can_preload)
        return {Check::Status::note, "Not tried", "Mend preloading first."};
    try {
        return subject.check();
    } catch (const std::exception& failure) {
        return {Check::Status::error, wording::capitalized(failure.what()),
                "Check that gputrace is installed whole, and that TMPDIR is a writable folder."};
    }
}

}  // namespace

int doctor(std::ostream& stream, const output::Style& style) {
    output::Text text(stream);
    output::Json checks = output::Json::array();
    Check::Status worst = Check::Status::ok;
    bool can_preload = true;
    for (const Subject& subject : kSubjects) {
        const Check check = attempt(subject, can_preload);
        const char* status = kStatusNames[size_t(check.status)];
        if (subject.check == check_preloading) can_preload = check.status != Check::Status::error;
        worst = std::max(worst, check.status);
        checks.push_back({{"name", subject.name},
                          {"status", status},
                          {"summary", check.summary},
                          {"advice", check.advice}});
        if (style.json) continue;
        text.line("{:<8} {:<18} {}", status, subject.name, check.summary);
        if (!check.advice.empty()) text.line("{:<27} {}", "", check.advice);
        stream.flush();
    }
    if (style.json) output::write_json_line(stream, {{"schema", 1}, {"checks", checks}});
    return worst >= Check::Status::warning ? kAlarming : kHealthy;
}

}  // namespace gputrace::cli
