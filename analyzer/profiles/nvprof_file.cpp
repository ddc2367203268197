// `nvprof -o FILE`. It gives functions by CUPTI's numbers for them.
#include <fmt/format.h>

#include <span>

#include "analyzer/profiles/call_rows.h"
#include "analyzer/profiles/readers.h"

namespace gputrace::profiles {
namespace {

struct Function {
    int64_t number;
    const char* name;
};

// build.mk makes these rows from CUPTI's headers.
constexpr Function kRuntimeFunctions[] = {
#include "cupti_runtime_cbid.inc"
};
constexpr Function kDriverFunctions[] = {
#include "cupti_driver_cbid.inc"
};

class FunctionNames {
public:
    FunctionNames(std::span<const Function> functions, const char* prefix) : prefix_(prefix) {
        for (const Function& function : functions) names_[function.number] = public_name(function.name);
    }

    const std::string& operator[](int64_t number) {
        const auto [name, is_new] = names_.try_emplace(number);
        if (is_new) name->second = fmt::format("{}Function{}", prefix_, number);
        return name->second;
    }

private:
    const char* prefix_;
    std::map<int64_t, std::string> names_;
};

}  // namespace

std::optional<Profile> read_nvprof_file(const Database& database, Depth depth) {
    if (!database.has_table("StringTable") || !database.has_table("CUPTI_ACTIVITY_KIND_RUNTIME"))
        return std::nullopt;
    Profile profile;
    profile.tool = "nvprof";
    CallRows rows(profile, depth);
    FunctionNames runtime(kRuntimeFunctions, "cuda");
    FunctionNames driver(kDriverFunctions, "cu");
    const std::string columns =
        "cbid, start, [end], processId, threadId, returnValue FROM CUPTI_ACTIVITY_KIND_";
    std::string query = "SELECT 0, " + columns + "RUNTIME";
    if (database.has_table("CUPTI_ACTIVITY_KIND_DRIVER"))
        query += " UNION ALL SELECT 1, " + columns + "DRIVER";
    database.for_each_row(query + rows.ordering(), [&](const Row& row) {
        rows.add({(row.number(0) == 0 ? runtime : driver)[row.number(1)], row.number(2), row.number(3),
                  int32_t(row.number(4)), int32_t(row.number(5)), int32_t(row.number(6))});
    });
    return profile;
}

}  // namespace gputrace::profiles
