#include "shim/settings.h"

#include <algorithm>
#include <bit>

#include "shim/file/size_cap.h"
#include "shim/format/records.h"
#include "shim/system/complaint.h"
#include "shim/system/fixed_string.h"

namespace gputrace::shim {
namespace {

constexpr std::string_view kPartNames[] = {"locks",  "semaphores", "threads", "processes", "cuda",
                                           "python", "signals",    "monitor", "memory",    "descriptors"};

// False if a name is unknown.
bool add_skipped(std::string_view value, Settings& into) {
    bool all_known = true;
    while (!value.empty()) {
        for (std::string_view names = take_field(value, ','); !names.empty();) {
            const std::string_view name = take_field(names, ' ');
            const auto* found = std::ranges::find(kPartNames, name);
            if (found != std::end(kPartNames)) {
                into.skipped |= 1U << (found - kPartNames);
            } else if (!name.empty()) {
                all_known = false;
            }
        }
    }
    return all_known;
}

bool read_ring(std::string_view value) {
    uint64_t kibibytes = 0;
    if (!parse_number(value, 10, kibibytes) || kibibytes < 8 || kibibytes > 1 << 20) return false;
    settings.ring_events = uint32_t(std::bit_floor(kibibytes * 1024 / sizeof(format::Event)));
    return true;
}

bool read_heap(std::string_view value) {
    if (value != "0" && value != "1") return false;
    settings.heap = value == "1" ? HeapSampling::fine : HeapSampling::none;
    return true;
}

bool is_positive_number(std::string_view value) {
    const std::string_view whole = take_field(value, '.');
    uint64_t seconds = 0;
    uint64_t fraction = 0;
    return (whole.empty() || parse_number(whole, 10, seconds)) &&
           (value.empty() || parse_number(value, 10, fraction)) && (seconds != 0 || fraction != 0);
}

struct Variable {
    std::string_view name;
    bool (*read)(std::string_view);
    std::string_view consequence;
};

constexpr Variable kVariables[] = {
    {"GPUTRACE_SKIP", [](std::string_view value) { return add_skipped(value, settings); },
     "ignoring all but locks, semaphores, threads, processes, cuda, python, signals, monitor, memory and "
     "descriptors"},
    {"GPUTRACE_RING", read_ring, "expected KiB from 8 to 1048576, using 128"},
    {"GPUTRACE_MAX_SIZE", read_size_cap, "expected 1M or more, as in 500M or 4G, using 1G"},
    {"GPUTRACE_STALL", is_positive_number, "expected a positive number of seconds, using 60"},
    {"GPUTRACE_EVENTS", [](std::string_view value) { return settings.logs_gil_calls = value == "all"; },
     "expected 'all', ignoring it"},
    {"GPUTRACE_HEAP", read_heap, "expected 0 or 1, ignoring it"},
    {"GPUTRACE_COPY", is_positive_number, "expected a positive number of seconds, using 30"},
    {"GPUTRACE_LOCAL", [](std::string_view value) { return value.starts_with('/') || value == "off"; },
     "expected an absolute path or 'off', taking it as 'off'"},
};

}  // namespace

const char* find_variable(char* const* environment, std::string_view name) {
    for (; environment != nullptr && *environment != nullptr; ++environment) {
        size_t same = 0;
        while (same < name.size() && (*environment)[same] == name[same]) ++same;
        if (same == name.size() && (*environment)[same] == '=') return *environment + same + 1;
    }
    return nullptr;
}

bool is_skipped_in(char* const* environment, Part part) {
    Settings given;
    if (const char* value = find_variable(environment, "GPUTRACE_SKIP")) add_skipped(value, given);
    return given.skips(part);
}

void read_settings(char* const* environment, bool complain_if_malformed) {
    for (const Variable& variable : kVariables) {
        const char* value = find_variable(environment, variable.name);
        if (value == nullptr || *value == '\0' || variable.read(value) || !complain_if_malformed) continue;
        FixedString<160> subject;
        subject << variable.name << "=" << value;
        complain("cannot use ", subject.view(), 0, variable.consequence);
    }
}

}  // namespace gputrace::shim
