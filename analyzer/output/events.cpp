#include <sys/wait.h>

#include <cstring>

#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

using format::Detail;

Json json_of_event(const Run& run, const Event& event) {
    Json line = {{"time_ns", event.time.count()},
                 {"pid", run[event.stack.process].pid},
                 {"tid", event.tid},
                 {"call", event.call},
                 {"object", json_address(event.object)},
                 {"result", event.result ? Json(*event.result) : Json()}};
    if (event.duration) line["duration_ns"] = event.duration->count();
    if (event.detail == Detail::bytes) line["bytes"] = event.amount;
    if (event.detail == Detail::error_number) line["errno"] = event.amount;
    if (event.detail == Detail::wait_status) line["wait_status"] = event.amount;
    line["stack"] = json_of(run[event.stack]);
    return line;
}

std::string outcome_of(const Event& event) {
    if (!event.result) return "did not return";
    std::string text = fmt::format("= {}", *event.result);
    const auto number = int(event.amount);
    if (event.detail == Detail::bytes) text += ", " + wording::bytes(event.amount);
    if (event.detail == Detail::error_number) text += fmt::format(" ({})", std::strerror(number));
    if (event.detail == Detail::wait_status && WIFEXITED(number))
        text += fmt::format(" (status {})", WEXITSTATUS(number));
    if (event.detail == Detail::wait_status && WIFSIGNALED(number))
        text += fmt::format(" ({})", wording::signal(WTERMSIG(number)));
    if (event.duration) text += " after " + wording::duration(*event.duration);
    return text;
}

}  // namespace

void show_events(std::ostream& stream, const Style& style, const Run& run, const std::vector<Event>& events) {
    Text text(stream, style.full);
    if (!style.json)
        text.line("{:>14} {:>7} {:>7}  {:<26} {:<15} {:<22} {}", "seconds", "pid", "tid", "call", "object",
                  "result", "from");
    for (const Event& event : events) {
        if (!stream) return;
        if (style.json) {
            write_json_line(stream, json_of_event(run, event));
            continue;
        }
        text.line("{:14.6f} {:>7} {:>7}  {:<26} {:<#15x} {:<22} {}",
                  std::chrono::duration<double>(event.time).count(), run[event.stack.process].pid, event.tid,
                  event.call, event.object, outcome_of(event), wording::place(run[event.stack]));
        if (style.full) text.stack(run[event.stack], 36);
    }
    if (style.json) return;
    if (run.overwritten_events != 0)
        text.line("The rings wrapped: {} older records are gone. GPUTRACE_RING keeps more.",
                  run.overwritten_events);
    text.footer(run);
}

}  // namespace gputrace::output
