#include "tests/unit/trace_builder.h"

namespace gputrace::test {
namespace {

bool has_function(const std::vector<Party>& parties, const std::string& function) {
    return std::ranges::any_of(parties, [&](const Party& party) {
        return std::ranges::count(party.stack.frames, function, &Frame::function) != 0;
    });
}

}  // namespace

struct TraceBuilder::FakeNames : Names {
    const Stack& stack(StackRef reference) override { return stacks.at(size_t(reference.id)); }
    std::optional<std::string> variable(ProcessId /*process*/, uint64_t address) override {
        return locks.at(address);
    }
    std::vector<std::string> problems() const override { return {}; }

    std::vector<Stack> stacks{Stack{}};
    std::vector<std::string> locks{""};
};

TraceBuilder::TraceBuilder() : names_(new FakeNames) {
    run.names.reset(names_);
    thread(1, 1);
}

ProcessId TraceBuilder::process(int pid) {
    const auto found = std::ranges::find(run.processes, pid, &Process::pid);
    const auto id = ProcessId(found - run.processes.begin());
    if (found == run.processes.end()) run.processes.emplace_back().pid = pid;
    return id;
}

ThreadId TraceBuilder::thread_id(int pid, int tid) {
    const auto found = std::ranges::find(run.threads, tid, &Thread::tid);
    const auto id = ThreadId(found - run.threads.begin());
    if (found != run.threads.end()) return id;
    Thread& added = run.threads.emplace_back();
    added.process = process(pid);
    added.tid = tid;
    added.handle = tid;
    if (tid == pid) run.processes[size_t(added.process)].main_thread = id;
    return id;
}

TraceBuilder::Actor TraceBuilder::thread(int pid, int tid) { return {*this, thread_id(pid, tid)}; }

void TraceBuilder::ends(int pid, Ending::Kind kind, int code) {
    Process& ended = run.processes[size_t(process(pid))];
    ended.ending = {kind, code, tick()};
    if (ended.ending.is_over()) ended.reaped = now_;
}

StackRef TraceBuilder::stack(ProcessId process, const At& place) {
    const auto is_it = [&](const Stack& known) {
        return !known.frames.empty() && known.frames[0].function == place.function;
    };
    const auto found = std::ranges::find_if(names_->stacks, is_it);
    const auto id = format::StackId(found - names_->stacks.begin());
    if (found == names_->stacks.end())
        names_->stacks.push_back({{Frame{place.function, "job.cpp", 1, place.module}}});
    return {process, id};
}

LockUse TraceBuilder::use(ProcessId process, const Lock& lock, const At& place) {
    const auto address = uint64_t(std::ranges::find(names_->locks, lock.name) - names_->locks.begin());
    if (address == names_->locks.size()) names_->locks.push_back(lock.name);
    const LockId id = lock.is_shared ? LockId{LockId::Basis::shared, {}, address}
                                     : LockId{LockId::Basis::address, process, address};
    return {id, address, stack(process, place), lock.kind, lock.mode, lock.flags};
}

void TraceBuilder::holds(const At& place, const std::vector<uint64_t>& levels, Time period,
                         Resource resource) {
    Process& owner = run.processes[0];
    Site& site = run.sites.emplace_back();
    site.resource = resource;
    site.stack = stack(ProcessId{0}, place);
    site.first = now_ + period;
    site.first_step = owner.acquisitions + 1;
    for (const uint64_t level : levels) {
        site.samples.push_back({now_ += period, level, level, level});
        if (level > site.live) site.acquired_count = ++owner.acquisitions - site.first_step + 1;
        site.last_step = owner.acquisitions;
        site.live = site.live_count = level;
        if (level <= site.peak) continue;
        site.peak = level;
        site.count_at_peak = ++site.rises;
        site.last_rise = now_;
        site.last_rise_step = owner.acquisitions;
    }
}

using Actor = TraceBuilder::Actor;

Actor& Actor::acquires(const Lock& lock, const At& place) {
    const ProcessId process = self().process;
    OrderFact fact{
        process, id_, self().tid, trace_.tick(), trace_.since_[id_], trace_.use(process, lock, place), {}};
    for (const Hold& hold : trace_.run.holds) {
        if (hold.holder == id_ && hold.process == process) fact.held.push_back(hold.lock);
    }
    if (!fact.held.empty()) trace_.run.order_facts.push_back(fact);
    trace_.run.holds.push_back({fact.taken, fact.time, HolderState::running, process, process, id_,
                                trace_.run[process].pid, self().tid});
    return *this;
}

Actor& Actor::releases(const Lock& lock) {
    const LockId id = trace_.use(self().process, lock, {}).id;
    std::erase_if(trace_.run.holds,
                  [&](const Hold& hold) { return hold.holder == id_ && hold.lock.id == id; });
    return *this;
}

Actor& Actor::nests(const Lock& outer, const Lock& inner, const At& place) {
    return acquires(outer, place).acquires(inner, place).releases(inner).releases(outer);
}

Actor& Actor::wait(WaitKind kind, uint64_t object, const LockUse& use, bool is_timed) {
    self().wait = Wait{kind, "wait", object, use, trace_.tick(), is_timed};
    return *this;
}

Actor& Actor::waits_for(const Lock& lock, const At& place, bool is_timed) {
    return wait(WaitKind::lock, 0, trace_.use(self().process, lock, place), is_timed);
}

Actor& Actor::idles_on(const Lock& mutex, const At& place) {
    return wait(WaitKind::condition, 0, trace_.use(self().process, mutex, place));
}

Actor& Actor::waits_to_join(int tid, const At& place) {
    return wait(WaitKind::thread, tid, trace_.use(self().process, "", place));
}

Actor& Actor::waits_for_child(int pid, const At& place) {
    return wait(WaitKind::child, pid, trace_.use(self().process, "", place));
}

Actor& Actor::creates(int tid) {
    const ThreadId child = trace_.thread_id(trace_.run[self().process].pid, tid);
    trace_.run.threads[size_t(child)].creator = id_;
    trace_.run.threads[size_t(child)].created = trace_.tick();
    trace_.since_[child] = trace_.since_[id_] = trace_.tick();
    return *this;
}

Actor& Actor::joins(int tid) {
    Thread& joined = trace_.thread(0, tid).exits().self();
    joined.joiner = id_;
    trace_.since_[id_] = joined.joined = trace_.tick();
    return *this;
}

Actor& Actor::forks(int pid, const At& place) {
    const ProcessId child = trace_.run[trace_.thread_id(pid, pid)].process;
    Process& forked = trace_.run.processes[size_t(child)];
    forked.parent = self().process;
    forked.is_forked = true;
    forked.forking_tid = self().tid;
    forked.fork_stack = trace_.stack(child, place);
    for (Hold hold : std::vector(trace_.run.holds)) {
        if (hold.process != self().process || hold.holder == id_ || hold.lock.id.is_shared()) continue;
        hold.process = hold.lock.id.process = child;
        if (hold.state == HolderState::running) hold.state = HolderState::left_behind_by_fork;
        trace_.run.holds.push_back(hold);
    }
    return *this;
}

Actor& Actor::exits() {
    self().ended = trace_.tick();
    for (Hold& hold : trace_.run.holds) {
        if (hold.holder == id_ && hold.state == HolderState::running) hold.state = HolderState::exited;
    }
    return *this;
}

std::string Verdict::is() const {
    constexpr const char* kSeverities[] = {"error ", "warning ", "note "};
    return findings.empty() ? "nothing" : kSeverities[size_t(findings[0].severity)] + findings[0].kind;
}

bool Verdict::blames(const std::string& function) const {
    return !findings.empty() && has_function(findings[0].culprits, function);
}

bool Verdict::pities(const std::string& function) const {
    return !findings.empty() && has_function(findings[0].victims, function);
}

}  // namespace gputrace::test
