// A process that gives up root can no longer open its trace file, and RLIMIT_NPROC only then applies to it.
// So the file first gets room for the story of a crash or an exhausted limit.
#include <unistd.h>

#include "interposers/hook.h"
#include "shim/file/mapped_table.h"
#include "shim/host/quiet_call.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers {
namespace {

using format::Table;

template <class Record>
void make_room(Table table, uint32_t count) {
    const uint32_t last = shim::last_record(table);
    for (uint32_t index = last + 1; index <= last + count; ++index) {
        if (shim::locate_record(table, index, sizeof(Record)) == nullptr) return;
    }
}

void before_becoming(uid_t user) {
    if (user == 0 || user == uid_t(-1) || !shim::owns_trace_file() || shim::kernel::call(SYS_geteuid) != 0)
        return;
    const shim::QuietCall call(GPUTRACE_THIS_FRAME);
    if (!call) return;
    make_room<format::TextUnit>(Table::text, 2048);
    make_room<format::ModuleRecord>(Table::modules, 32);
    make_room<format::StackNode>(Table::stacks, 8192);
    make_room<format::ThreadRecord>(Table::threads, 512);
    make_room<format::CallCounts>(Table::call_counts, 512);
    make_room<format::SiteRecord>(Table::sites, 48);
    make_room<format::AllocationRecord>(Table::allocations, 1024);
    make_room<format::ChildRecord>(Table::children, 512);
    make_room<format::ExceptionRecord>(Table::exceptions, 1);
    make_room<format::CrashRecord>(Table::crashes, 1);
    make_room<format::RefusalRecord>(Table::refusals, 1);
    make_room<format::LimitRecord>(Table::limits, 1);
}

template <class Function, class... Users>
int change_user(Hook<Function>& hook, uid_t effective, Users... users) {
    before_becoming(effective);
    return hook(users...);
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(processes, setuid, (uid_t user), change_user(hook, user, user))
GPUTRACE_HOOK(processes, seteuid, (uid_t user), change_user(hook, user, user))
GPUTRACE_HOOK(processes, setreuid, (uid_t real, uid_t effective), change_user(hook, effective, real, effective))
GPUTRACE_HOOK(processes, setresuid, (uid_t real, uid_t effective, uid_t saved), change_user(hook, effective, real, effective, saved))
// clang-format on

}  // namespace gputrace::interposers
