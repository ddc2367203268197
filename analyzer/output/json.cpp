#include "analyzer/output/json.h"

#include "analyzer/output/progress.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

constexpr int kSchema = 1;

void write(std::ostream& stream, const Json& value, int indent) {
    Progress::give_way();
    stream << value.dump(indent, ' ', true, Json::error_handler_t::replace) << '\n';
}

Json json_of_parties(const std::vector<Party>& parties) {
    Json list = Json::array();
    for (const Party& party : parties) {
        Json& entry = list.emplace_back(Json{{"role", party.role}, {"pid", party.pid}, {"tid", party.tid}});
        if (!party.other_tids.empty()) entry["other_tids"] = party.other_tids;
        if (!party.ranks.empty()) entry["ranks"] = party.ranks;
        if (party.bytes) entry["bytes"] = *party.bytes;
        if (party.count) entry["count"] = *party.count;
        entry["stack"] = json_of(party.stack);
    }
    return list;
}

Json json_of_run(const Run& run) {
    Json processes = Json::array();
    for (const Process& process : run.processes) {
        processes.push_back({{"pid", process.pid},
                             {"parent_pid", process.parent ? Json(run[*process.parent].pid) : Json()},
                             {"host", process.host},
                             {"command", process.command},
                             {"start_ns", process.started.count()},
                             {"end_ns", process.ending.time.count()},
                             {"ending", json_of(process.ending)},
                             {"profiler", run.profiling.owns(ProcessId(processes.size()))}});
    }
    return {{"id", run.id},
            {"folders", run.folders},
            {"other_runs", run.other_runs},
            {"start_unix_ns", run.began.time_since_epoch().count()},
            {"processes", processes}};
}

}  // namespace

Json json_of(const Stack& stack) {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    Json frames = Json::array();
    for (const Frame& frame : stack.frames) {
        frames.push_back({{"function", frame.name()},
                          {"file", or_null(frame.file)},
                          {"line", frame.line == 0 ? Json() : Json(frame.line)},
                          {"module", or_null(frame.module)},
                          {"offset", frame.is_python ? Json() : Json(json_address(frame.offset))}});
        if (frame.is_python) frames.back()["python"] = true;
        if (frame.is_inlined) frames.back()["inlined"] = true;
    }
    if (stack.is_cut_short && !frames.empty()) frames.back()["callers_unknown"] = true;
    return frames;
}

Json json_of(const Ending& ending) {
    switch (ending.kind) {
        case Ending::Kind::running: return {{"state", "running"}};
        case Ending::Kind::exited: return {{"state", "exited"}, {"status", ending.code}};
        case Ending::Kind::killed: return {{"state", "killed"}, {"signal", ending.code}};
        case Ending::Kind::replaced: return {{"state", "replaced"}};
        case Ending::Kind::unknown: break;
    }
    return {{"state", "unknown"}};
}

Json json_of(const Finding& finding) {
    return {{"kind", finding.kind},
            {"severity", name_of(finding.severity)},
            {"summary", finding.summary},
            {"advice", finding.advice},
            {"culprits", json_of_parties(finding.culprits)},
            {"victims", json_of_parties(finding.victims)}};
}

std::string json_address(uint64_t address) { return fmt::format("{:#x}", address); }

void write_json_line(std::ostream& stream, const Json& value) { write(stream, value, -1); }

void write_document(std::ostream& stream, const Json& body) {
    Json document = {{"schema", kSchema}};
    document.update(body);
    write(stream, document, 2);
}

void write_document(std::ostream& stream, const Run& run, const Json& body) {
    Json document = body;
    document["run"] = json_of_run(run);
    Json& losses = document["losses"] = Json::object();
    for (const Loss& loss : run.losses) losses[loss.name] = loss.count;
    document["blind_spots"] = blind_spots(run);
    write_document(stream, document);
}

}  // namespace gputrace::output
