#include "analyzer/model/lock_source.h"

#include <algorithm>
#include <set>

#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

using symbols::indentation;
using symbols::statement;

// The statement that undoes this one, or nothing if this one does not simply take a lock.
std::string release_for(std::string_view taking) {
    constexpr std::pair<std::string_view, std::string_view> kPairs[] = {
        {".acquire(", ".release("}, {".lock(", ".unlock("},
        {">lock(", ">unlock("},     {"_lock(", "_unlock("},
        {"_rdlock(", "_unlock("},   {"_wrlock(", "_unlock("},
        {"sem_wait(", "sem_post("}, {"lock_shared(", "unlock_shared("}};
    for (const auto& [take, release] : kPairs) {
        const size_t at = taking.find(take);
        if (at != std::string_view::npos) return std::string(taking).replace(at, take.size(), release);
    }
    return "";
}

// "guard.release();" for `std::unique_lock guard(mutex);`, which only forgets the mutex; or nothing.
std::string mistaken_release_for(std::string_view taking) {
    const size_t type = taking.find("unique_lock");
    const std::string_view head = taking.substr(0, taking.find_first_of("({", type));
    if (type == std::string_view::npos || head == taking) return "";
    return std::string(std::find_if_not(head.rbegin(), head.rend(), symbols::is_in_identifier).base(),
                       head.end()) +
           ".release();";
}

bool begins_with_block(const std::vector<std::string>& lines, int line) {
    return line >= 1 && size_t(line) <= lines.size() && statement(lines[line - 1]).starts_with("with ");
}

}  // namespace

bool is_released_further_on(const std::vector<std::string>& lines, int line) {
    if (line < 1 || size_t(line) > lines.size()) return false;
    const std::string_view taking = statement(lines[line - 1]);
    const auto takes_over = [](const std::string& text) {
        return symbols::has_any_word(statement(text), {"unlock", "adopt_lock"});
    };
    std::string mistaken = mistaken_release_for(taking);
    if (!mistaken.empty() && std::ranges::any_of(lines, takes_over)) mistaken.clear();
    if (!mistaken.empty() && taking.find("; " + mistaken) != std::string_view::npos) return true;
    const std::string release = mistaken.empty() ? release_for(taking) : mistaken;
    const size_t depth = indentation(lines[line - 1]);
    // A release under a condition may be for a failure, in a function that otherwise returns with the lock.
    size_t main_path = depth;
    bool opens_try = false;
    for (auto at = size_t(line); at < lines.size() && !release.empty(); ++at) {
        const std::string_view text = statement(lines[at]);
        if (text.empty()) continue;
        const size_t own_depth = indentation(lines[at]);
        if (own_depth < depth || symbols::has_any_word(text, {"yield", "await", "co_yield", "co_await"}))
            break;
        if (opens_try || own_depth < main_path) main_path = own_depth;
        if (own_depth == main_path && text == release) return true;
        opens_try = own_depth == main_path && (text == "try" || text == "try:" || text == "finally:");
    }
    return false;
}

bool may_yet_release(const Stack& stack) {
    return std::ranges::any_of(stack.frames, [](const Frame& frame) {
        if (frame.is_in_library()) return false;
        const std::vector<std::string> lines = symbols::lines_if_source(frame.file);
        if (frame.line < 1 || size_t(frame.line) > lines.size()) return true;
        for (auto line = lines.begin() + frame.line - 1; line != lines.end(); ++line) {
            if (!statement(*line).empty() && indentation(*line) == 0 && !line->starts_with('#')) break;
            for (const char* word : {"release", "unlock", "sem_post"}) {
                if (line->find(word) != std::string::npos) return true;
            }
        }
        return false;
    });
}

void add_meant_releases(Run& run) {
    std::set<LockId> wanted;
    for (const Thread& thread : run.threads) {
        if (thread.wait && thread.wait->kind == WaitKind::lock) wanted.insert(thread.wait->lock.id);
    }
    std::map<std::string, std::vector<std::string>> files;
    const auto shows = [&](StackRef taking, auto is_so) {
        const Frame* site = run[taking].call_site();
        if (site == nullptr || site->is_in_library()) return false;
        const auto [file, is_new] = files.try_emplace(site->file);
        if (is_new) file->second = symbols::lines_if_source(site->file);
        return is_so(file->second, site->line);
    };
    for (Hold& hold : run.holds) {
        if (hold.lock.kind != LockKind::gil && wanted.contains(hold.lock.id))
            hold.is_meant_to_be_released = shows(hold.lock.stack, is_released_further_on);
    }
    for (Places& places : run.watch.places) {
        if (!run.watch.seen || places.count == 0) continue;
        places.is_meant_to_be_released = shows(places.stack, is_released_further_on);
        places.is_taken_by_with = shows(places.stack, begins_with_block);
    }
}

}  // namespace gputrace
