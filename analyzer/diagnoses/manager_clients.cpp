// A multiprocessing.Manager takes its locks on threads of its own, one for each client. So a finding about
// such a lock has none of the program's code in it, until the clients that wait for an answer are added.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

std::optional<ProcessId> manager_in(const Finding& finding) {
    const auto server = std::ranges::find_if(finding.culprits, [](const Party& culprit) {
        return is_in_manager(culprit.stack, "serve_client") && !has_own_frames(culprit.stack);
    });
    return server != finding.culprits.end() ? server->process : std::nullopt;
}

// Nothing says which client each of the Manager's threads serves.
std::vector<ThreadId> clients_at_locks(const Evidence& evidence, ProcessId manager) {
    const Run& run = evidence.run;
    std::vector<ThreadId> clients;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const auto id = ThreadId(i);
        if (evidence.line.is_held_up_by_a_manager(id) && run[id].sighting->peers[0] == manager &&
            wording::python_primitive(run[stack_now(run[id])]).ends_with("'s acquire"))
            clients.push_back(id);
    }
    return clients;
}

// Where clients wait in more places than the finding has waiters, some are only bystanders.
void add_clients(const Run& run, ProcessId manager, const std::vector<ThreadId>& clients, Finding& finding) {
    std::set<std::string> places;
    for (const ThreadId client : clients) places.insert(run[stack_now(run[client])].signature());
    const bool is_cycle = finding.kind == "deadlock";
    const size_t waiters = is_cycle ? 1 + finding.culprits[0].other_tids.size() : 1;
    const bool are_all_in_it = places.size() <= waiters;
    if (is_cycle && are_all_in_it) {
        finding.summary =
            fmt::format("Deadlock over the locks of the multiprocessing.Manager in process {}: {}.",
                        run[manager].pid, tell_cycle(run, clients));
        for (auto client = clients.rbegin(); client != clients.rend(); ++client)
            finding.blame_first(waiting_party(run, *client));
        return;
    }
    finding.add_sentence(are_all_in_it
                             ? fmt::format("On the Manager's other side, {}.", tell_wait(run, clients[0]))
                             : fmt::format("That is inside a Manager, where {} wait for locks, and nothing "
                                           "says which of them this is about.",
                                           wording::counted(clients.size(), "client")));
    for (const ThreadId client : clients) finding.add_victim(waiting_party(run, client));
}

}  // namespace

void add_clients_of_managers(const Evidence& evidence, Findings& findings) {
    for (Finding& finding : findings) {
        const std::optional<ProcessId> manager =
            is_about_a_hang(finding) ? manager_in(finding) : std::nullopt;
        if (!manager) continue;
        const std::vector<ThreadId> clients = clients_at_locks(evidence, *manager);
        if (!clients.empty()) add_clients(evidence.run, *manager, clients, finding);
    }
}

}  // namespace gputrace
