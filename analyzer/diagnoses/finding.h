#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

// Most important first.
enum class Severity { error, warning, note };

// One stack in a finding, and the threads that have it.
struct Party {
    std::string role;  // follows its thread's name: "waits for mutex cache_lock"
    std::string who;
    int32_t pid = 0;
    int32_t tid = 0;
    Stack stack;
    std::vector<int32_t> other_tids;
    std::optional<uint64_t> bytes;
    std::optional<uint64_t> count;
    std::optional<ProcessId> process = {};  // pids repeat across hosts
    std::vector<int> ranks = {};            // that have this stack, in a finding across ranks
};

struct Finding {
    static constexpr size_t kMostCulprits = 6;

    std::string kind;
    Severity severity = Severity::note;
    std::string summary;
    std::string advice;
    std::vector<Party> culprits;
    std::vector<Party> victims;
    std::vector<size_t> retells = {};  // indexes in Evidence::earlier of the findings that this one replaces
    bool accounts_for_stall = false;   // though it is only a note, or of no kind of hang
    std::optional<Severity> held_back = {};  // while it is a note for other diagnoses: see bygones.h
    bool may_be_idleness = false;  // nothing has failed, and a service that waits to be stopped can look so

    // Both merge a party into one with the same stack, or with the same role and own frames. False if there
    // are too many culprits already.
    bool blame(Party party);
    void add_victim(Party party);
    // If that makes one too many, the last becomes a victim.
    void blame_first(Party party);
    void add_sentence(const std::string& sentence);
};

using Findings = std::vector<Finding>;

// Whether `waiting` already shows the function that took a lock, and those that called it. If not, an
// earlier call left the lock locked, and is worth blaming too.
bool is_taken_on_the_way(const Stack& taking, const Stack& waiting);

bool have_one_call_site(const Stack& a, const Stack& b);

// They have frames of the program's own, and differ at most in those of libraries.
bool have_same_own_frames(const Stack& a, const Stack& b);

// Whether any of them blames this stack.
bool blames(const Findings& findings, const Stack& stack);

// Eight workers with one mistake are one finding: merges those of a kind that blame the same stacks.
void add_or_merge(Findings& findings, Finding finding);

Party party(const Run& run, ThreadId thread, std::string role, StackRef stack);
Party party(const Run& run, int32_t tid, std::string role, StackRef stack, Time time = Time::max());
Party raising_party(const Run& run, const Exception& exception, std::string role);
Party site_party(const Run& run, const Site& site, std::string role, uint64_t amount, uint64_t count);
Party forking_party(const Run& run, const Process& child);
// The worker whose exception this one relays. Only its stack is known, so the ids are the relayer's.
Party relaying_party(const Run& run, const Exception& exception, std::string role);
Party dying_party(const Run& run, const LastWords& words);
Party waiting_party(const Run& run, ThreadId thread);
Party holding_party(const Run& run, const Hold& hold, std::string role);

}  // namespace gputrace
