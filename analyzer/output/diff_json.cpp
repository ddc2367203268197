#include "analyzer/model/stack_kinds.h"
#include "analyzer/output/diff.h"
#include "analyzer/output/json.h"

namespace gputrace::output {
namespace {

using namespace compare;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json stack_of(const Stack* stack) { return stack != nullptr ? json_of(*stack) : Json::array(); }

template <class Item, class Convert>
Json list_of(const std::vector<Item>& items, Convert convert) {
    Json list = Json::array();
    for (const Item& item : items) list.push_back(convert(item));
    return list;
}

Json side_of(const Side& side) {
    return {{"path", side.path},
            {"source", side.profile != nullptr ? side.profile->tool : "gputrace"},
            {"part", or_null(side.part)},
            {"command", side.command},
            {"profiler", or_null(side.profiler)},
            {"ending", side.ending ? json_of(*side.ending) : Json()},
            {"duration_ns", side.duration.count()},
            {"blind_spots", side.blind_spots}};
}

Json finding_of(const FindingInOne& one) {
    Json finding = {{"only_in", one.side == 0 ? "a" : "b"}};
    finding.update(json_of(*one.finding));
    return finding;
}

Json setting_of(const Setting& setting) {
    const auto value = [&](size_t side) {
        return setting.values[side] ? Json(*setting.values[side]) : Json();
    };
    return {
        {"name", setting.name}, {"a", value(0)}, {"b", value(1)}, {"significant", setting.is_significant}};
}

Json change_of(const Change& change) {
    constexpr const char* kUnits[] = {"count", "bytes", "ns"};
    return {{"name", change.what},
            {"a", change.amounts[0]},
            {"b", change.amounts[1]},
            {"unit", kUnits[size_t(change.unit)]},
            {"significant", change.is_significant},
            {"stack", stack_of(change.stack)}};
}

Json check_of(const CountCheck& check) {
    constexpr const char* kResults[] = {"equal", "different", "partly_recorded", "not_recorded"};
    return {{"name", check.function},
            {"a", check.counts[0]},
            {"b", check.counts[1]},
            {"result", kResults[size_t(check.result)]},
            {"why", or_null(check.why)}};
}

Json step_of(const ThreadCalls::Step* step, bool has_returned = true) {
    if (step == nullptr) return {};
    return {{"call", step->call},
            {"result", has_returned ? Json(step->result) : Json()},
            {"stack", stack_of(step->stack)}};
}

Json point_of(const Divergence::Point& point) {
    if (point.thread == nullptr) return {};
    const bool is_inside = point.next == nullptr && point.thread->unfinished;
    return {{"tid", point.thread->sequence->tid},
            {"calls", point.length},
            {"next", is_inside ? step_of(&*point.thread->unfinished, false) : step_of(point.next)}};
}

Json order_of(const OrderOfCalls& order) {
    Json json = {{"compared", order.compared}, {"partial", order.is_partial}, {"divergence", nullptr}};
    if (!order.divergence) return json;
    const Divergence& divergence = *order.divergence;
    json["divergence"] = {{"after", divergence.agreed},
                          {"significant", divergence.is_significant},
                          {"last", step_of(divergence.last)},
                          {"a", point_of(divergence.points[0])},
                          {"b", point_of(divergence.points[1])}};
    return json;
}

}  // namespace

void show_diff_json(std::ostream& stream, const Differences& differences) {
    write_document(stream, {{"significant", differences.is_significant()},
                            {"explanation", or_null(differences.explanation)},
                            {"a", side_of(*differences.sides[0])},
                            {"b", side_of(*differences.sides[1])},
                            {"endings_differ", differences.endings_differ},
                            {"findings", list_of(differences.findings, finding_of)},
                            {"libraries", list_of(differences.libraries, setting_of)},
                            {"variables", list_of(differences.variables, setting_of)},
                            {"devices", list_of(differences.devices, setting_of)},
                            {"calls", list_of(differences.calls, change_of)},
                            {"errors", list_of(differences.errors, change_of)},
                            {"waits", list_of(differences.waits, change_of)},
                            {"threads", list_of(differences.threads, change_of)},
                            {"peaks", list_of(differences.peaks, change_of)},
                            {"counts", list_of(differences.checks, check_of)},
                            {"cuda_order", order_of(differences.order)}});
}

}  // namespace gputrace::output
