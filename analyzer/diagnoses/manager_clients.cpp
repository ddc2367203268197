// A multiprocessing.Manager takes its locks on threads of its own, one for each client. So a finding about
// such a lock has none of the program's code in it, until the clients that wait for an answer are added.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

std::optional<ProcessId> manager_in(const Finding& finding) {
    const auto server = std::ranges::find_if(finding.culprits, [](const Party& culprit) {
        return is_in_manager(culprit.stack, "serve_client") &&
               std::ranges::all_of(culprit.stack.frames, &Frame::is_in_library);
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

}  // namespace

void add_clients_of_managers(const Evidence& evidence, Findings& findings) {
    const Run& run = evidence.run;
    for (Finding& finding : findings) {
        const std::optional<ProcessId> manager =
            is_about_a_hang(finding) ? manager_in(finding) : std::nullopt;
        const std::vector<ThreadId> clients =
            manager ? clients_at_locks(evidence, *manager) : std::vector<ThreadId>();
        if (clients.empty()) continue;
        if (finding.kind == "deadlock") {
            finding.summary =
                fmt::format("Deadlock over the locks of the multiprocessing.Manager in process {}: {}.",
                            run[*manager].pid, tell_cycle(run, clients));
            for (const ThreadId client : std::views::reverse(clients))
                finding.blame_first(waiting_party(run, client));
        } else {
            finding.add_sentence(fmt::format("On the Manager's other side, {}.", tell_wait(run, clients[0])));
            for (const ThreadId client : clients) finding.add_victim(waiting_party(run, client));
        }
    }
}

}  // namespace gputrace
