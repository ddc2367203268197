#include "analyzer/diagnoses/suppressions.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "analyzer/read/input_error.h"

namespace gputrace {
namespace {

std::string trimmed(std::string text) {
    text.erase(text.find_last_not_of(" \t\r") + 1);
    return text.erase(0, text.find_first_not_of(" \t"));
}

bool matches(const std::string& pattern, const std::string& text) {
    return !text.empty() && fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

// A path matches by any of its tails: "data/loader.py" is "/home/me/job/data/loader.py".
bool matches_path(const std::string& pattern, const std::string& path) {
    return matches(pattern, path) || matches("*/" + pattern, path);
}

bool is_at(const Frame& frame, const std::string& place) {
    return matches(place, frame.function) || matches_path(place, frame.file) ||
           matches_path(place, frame.module) ||
           (frame.line != 0 && matches_path(place, fmt::format("{}:{}", frame.file, frame.line)));
}

const std::vector<Party>& identifying_parties(const Finding& finding) {
    return finding.culprits.empty() ? finding.victims : finding.culprits;
}

bool covers(const Suppression& suppression, const Finding& finding) {
    const auto is_named = [&](const Party& party) {
        return std::ranges::any_of(party.stack.frames,
                                   [&](const Frame& frame) { return is_at(frame, suppression.place); });
    };
    return matches(suppression.kind, finding.kind) &&
           (suppression.place.empty() || std::ranges::any_of(identifying_parties(finding), is_named));
}

// Anything but plain ASCII becomes a wildcard, so that printing the line cannot change it.
std::string as_pattern(const std::string& name) {
    std::string pattern;
    for (const char c : name) {
        if (c <= ' ' || c > '~') {
            if (!pattern.ends_with('*') || pattern.ends_with("\\*")) pattern += '*';
            continue;
        }
        if (std::string_view("*?[\\").find(c) != std::string_view::npos) pattern += '\\';
        pattern += c;
    }
    return pattern;
}

}  // namespace

std::vector<Suppression> parse_suppressions(std::istream& lines, const std::string& file_name) {
    std::vector<Suppression> suppressions;
    std::string line;
    for (size_t number = 1; std::getline(lines, line); ++number) {
        line = trimmed(line);
        if (line.empty() || line.starts_with('#')) continue;
        const size_t colon = line.find(':');
        Suppression suppression{trimmed(line.substr(0, colon)),
                                colon == std::string::npos ? "" : trimmed(line.substr(colon + 1)),
                                fmt::format("{}:{}", file_name, number)};
        const bool has_kind = !suppression.kind.empty() &&
                              suppression.kind.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-*?") ==
                                  std::string::npos;
        // A place that is missing by mistake must not silence the whole kind.
        if (!has_kind || (colon != std::string::npos && suppression.place.empty())) {
            throw InputError(suppression.origin +
                             ": expected KIND or KIND: PLACE, such as `lock-order-inversion: cache.cpp`");
        }
        suppressions.push_back(std::move(suppression));
    }
    return suppressions;
}

std::vector<Suppressed> suppress(Findings& findings, std::vector<Suppression>& suppressions) {
    Findings kept;
    std::vector<Suppressed> suppressed;
    for (Finding& finding : findings) {
        const Suppression* first = nullptr;
        for (Suppression& suppression : suppressions) {
            if (!covers(suppression, finding)) continue;
            suppression.is_used = true;
            if (first == nullptr) first = &suppression;
        }
        if (first == nullptr) {
            kept.push_back(std::move(finding));
        } else {
            suppressed.push_back({std::move(finding), first->origin});
        }
    }
    findings = std::move(kept);
    return suppressed;
}

std::string suppression_for(const Finding& finding) {
    for (const Party& party : identifying_parties(finding)) {
        const Frame* frame = party.stack.call_site();
        if (frame == nullptr) continue;
        // Every stack has one of these, so it would match them all.
        const bool is_vague =
            frame->function.empty() || frame->function == "main" || frame->function.starts_with('<');
        const std::string& path = frame->file.empty() ? frame->module : frame->file;
        std::string place = is_vague ? path.substr(path.rfind('/') + 1) : frame->function;
        if (is_vague && frame->line != 0) place += fmt::format(":{}", frame->line);
        if (!place.empty()) return finding.kind + ": " + as_pattern(place);
    }
    return finding.kind;
}

}  // namespace gputrace
