// `nsys export --type sqlite`. It leaves out the tables that would be empty.
#include "analyzer/profiles/call_rows.h"
#include "analyzer/profiles/readers.h"

namespace gputrace::profiles {
namespace {

std::map<std::string, std::string> settings_in(const Database& database, const std::string& table) {
    std::map<std::string, std::string> settings;
    if (database.has_table(table))
        database.for_each_row("SELECT name, value FROM " + table,
                              [&](const Row& row) { settings[row.text(0)] = row.text(1); });
    return settings;
}

std::string command_in(const Database& database) {
    std::map<std::string, std::string> capture = settings_in(database, "META_DATA_CAPTURE");
    std::string command = capture["PROCESS_0:COMMAND"];
    for (size_t i = 0; capture.contains("PROCESS_0:ARGUMENT_" + std::to_string(i)); ++i)
        command += " " + capture["PROCESS_0:ARGUMENT_" + std::to_string(i)];
    return command;
}

// Other classes of row mark where tracing began and ended, or carry a backtrace.
void read_calls(const Database& database, const std::string& table, const std::string& classes,
                CallRows& rows) {
    if (!database.has_table(table)) return;
    std::map<int64_t, std::string> names;
    database.for_each_row("SELECT id, value FROM StringIds WHERE id IN (SELECT nameId FROM " + table + ")",
                          [&](const Row& row) { names[row.number(0)] = public_name(row.text(1)); });
    const std::string unknown = "unknown";
    const auto add = [&](const Row& row) {
        const auto name = names.find(row.number(0));
        const int64_t thread = row.number(3);
        rows.add({name == names.end() ? unknown : name->second, row.number(1), row.number(2),
                  int32_t(thread >> 24 & 0xffffff), int32_t(thread & 0xffffff), int32_t(row.number(4))});
    };
    database.for_each_row("SELECT nameId, start, [end], globalTid, returnValue FROM " + table +
                              " WHERE eventClass IN (" + classes + ")" + rows.ordering(),
                          add);
}

}  // namespace

std::optional<Profile> read_nsys_export(const Database& database, Depth depth) {
    // The table was renamed in between the versions.
    std::map<std::string, std::string> about = settings_in(database, "META_DATA_EXPORT");
    about.merge(settings_in(database, "EXPORT_META_DATA"));
    const bool has_calls =
        database.has_table("CUPTI_ACTIVITY_KIND_RUNTIME") || database.has_table("OSRT_API");
    if (!database.has_table("StringIds") || (about.empty() && !has_calls)) return std::nullopt;
    Profile profile;
    profile.tool = "nsys";
    profile.version = about["EXPORT_PRODUCT_VERSION"];
    profile.command = command_in(database);
    CallRows rows(profile, depth);
    read_calls(database, "CUPTI_ACTIVITY_KIND_RUNTIME", "0, 1", rows);
    read_calls(database, "OSRT_API", "27", rows);
    profile.has_system_calls = database.has_table("OSRT_API");
    return profile;
}

}  // namespace gputrace::profiles
