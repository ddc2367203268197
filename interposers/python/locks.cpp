// threading.Lock and RLock, which on current Pythons make no libc call unless they are contended. In a
// free-threaded build only the lock itself orders these hooks, so its records change while it is held.
#include <pthread.h>

#include <algorithm>

#include "interposers/lock_or_signal.h"
#include "interposers/python/arguments.h"
#include "interposers/python/exceptions.h"
#include "interposers/python/frame_chain.h"
#include "interposers/python/frames.h"
#include "interposers/python/functions.h"
#include "interposers/python/futures.h"
#include "interposers/python/threads.h"
#include "shim/places.h"
#include "shim/wakers.h"

namespace gputrace::interposers::python {
namespace {

using Function = Method::Function;

struct LockType {
    shim::CallName acquire_name;
    shim::CallName release_name;
    bool is_recursive;
    const Method* table = nullptr;
    int acquire_flags = 0;
    Function acquire = nullptr;
    Function old_acquire = nullptr;
    Function enter = nullptr;
    Function release = nullptr;
    Function exit = nullptr;
    Function reinitialize = nullptr;
    Function locked = nullptr;
    std::atomic<Deallocator> deallocate = nullptr;
};

constexpr uint8_t kOfRecursiveLock = format::kRecursive | format::kUsedAsLock;

constinit LockType plain{
    {"threading.Lock.acquire", shim::Part::locks}, {"threading.Lock.release", shim::Part::locks}, false};
constinit LockType recursive{
    {"threading.RLock.acquire", shim::Part::locks}, {"threading.RLock.release", shim::Part::locks}, true};
Function real_release_save;
Function real_acquire_restore;
// How often the thread held the RLock that its Condition.wait has let go of.
[[gnu::tls_model("initial-exec")]] constinit thread_local unsigned saved_depth = 0;

// A GIL keeps two records from being made for one lock, so one that has its address and an id is its own.
GPUTRACE_INLINE KnownLock* find(const Object* lock) {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    if (api.variant.is_free_threaded()) return shim::find_lock(address_of(lock));
    static constinit std::atomic<KnownLock*> recent[64]{};
    std::atomic<KnownLock*>& slot = recent[address_of(lock) / 16 % std::size(recent)];
    KnownLock* known = slot.load(kRelaxed);
    if (known != nullptr && known->address.load(kRelaxed) == address_of(lock) &&
        known->id.load(kRelaxed) != format::LockId::none)
        return known;
    slot.store(known = shim::find_lock(address_of(lock)), kRelaxed);
    return known;
}

void forget(Object* lock) {
    if (!shim::is_recording()) return;
    shim::forget_lock(address_of(lock));
    if (api.minor_version < 13) forget_thread_mark(lock);
}

template <LockType& Type>
void deallocate(Object* lock) {
    forget(lock);
    Type.deallocate.load()(lock);
}

// Its memory goes back to Python's own allocator, which no other hook sees.
template <LockType& Type>
void watch_for_its_end(const Object* lock) {
    Object* type = type_of(lock);
    while (type != nullptr && member<const Method*>(type, kTypeMethods) != Type.table)
        type = member<Object*>(type, kTypeBase);
    if (type == nullptr) return;
    // Threads that come at once store the same.
    const std::atomic_ref slot(deallocator_of(type));
    if (const Deallocator real = slot.load(); real != deallocate<Type>) {
        Type.deallocate.store(real);
        slot.store(deallocate<Type>);
    }
}

// acquire(blocking=True, timeout=-1). Reads plain numbers only, so that no code of the program's runs.
Patience patience_of(const LockType& type, const Arguments& arguments) {
    // NaN for anything else.
    const auto number = [](Object* value) {
        const Object* kind = type_of(value);
        if (kind == api.PyBool_Type) return value == api._Py_TrueStruct ? 1.0 : 0.0;
        const double result = kind == api.PyLong_Type || kind == api.PyFloat_Type
                                  ? api.PyFloat_AsDouble(value)
                                  : __builtin_nan("");
        if (result == -1) api.PyErr_Clear();
        return result;
    };
    Object* blocking = arguments.find(type.acquire_flags, 0, "blocking");
    if (blocking != nullptr && number(blocking) == 0) return Patience::none;
    Object* timeout = arguments.find(type.acquire_flags, 1, "timeout");
    return timeout == nullptr || number(timeout) == -1 ? Patience::unlimited : Patience::timed;
}

GPUTRACE_INLINE bool is_locked(const LockType& type, Object* lock, const KnownLock* known) {
    if (type.locked == nullptr)
        return known != nullptr && known->holder.load(std::memory_order_relaxed) != nullptr;
    return Reference(type.locked(lock, nullptr, nullptr, nullptr)).get() == api._Py_TrueStruct;
}

// Null for the locks that the standard library uses as signals.
template <LockType& Type>
GPUTRACE_INLINE KnownLock* know(Object* lock, KnownLock* known, Role role, format::StackId stack) {
    if (!Type.is_recursive && (role == Role::waits_for_signal || role == Role::marks_thread)) return nullptr;
    if (known != nullptr || role == Role::joins_thread) return known;
    watch_for_its_end<Type>(lock);
    known = shim::know_lock(address_of(lock), false, shim::Lifetime::hooked);
    if (known == nullptr) return nullptr;
    note_origin(*known, stack);
    if (Type.is_recursive) known->flags.fetch_or(kOfRecursiveLock);
    return known;
}

GPUTRACE_INLINE Object* pass_inside(shim::Thread& thread, const Arguments& arguments, Function real) {
    thread.is_entering_python_lock = true;
    Object* result = arguments.pass_to(real);
    thread.is_entering_python_lock = false;
    return result;
}

struct Acquiring {
    Function real;
    Patience patience;
    bool is_with_block = false;
    unsigned depth = 1;
};

template <LockType& Type>
GPUTRACE_INLINE Object* take(const Arguments& arguments, Acquiring how) {
    Object* lock = arguments.self;
    KnownLock* known = find(lock);
    const bool is_busy = how.patience != Patience::none && is_locked(Type, lock, known);
    Call call(Type.acquire_name);
    if (!call) return arguments.pass_to(how.real);
    shim::Thread& thread = call.thread();
    const Role role = role_at(call.stack());
    known = know<Type>(lock, known, role, call.stack());
    if (known != nullptr && how.is_with_block && !known->has(format::kUsedAsLock))
        learn_about(*known, format::kUsedAsLock);
    LockUse use = use_of_known(address_of(lock), LockKind::python_lock, known, call.stack());
    // Another thread may have made the record, and not yet said so.
    if (Type.is_recursive && known != nullptr) use.flags |= kOfRecursiveLock;
    if (how.patience == Patience::none) use.flags |= format::kByTrying;
    const bool is_lock = (use.flags & format::kNotALock) == 0;
    const bool is_reentry = Type.is_recursive && thread.holds.has(use);

    const auto real = [&] { return pass_inside(thread, arguments, how.real); };
    thread.gave_way = 0;
    if (is_lock) thread.holds.set_in_flight(use);
    const uint64_t joined = known == nullptr && role == Role::joins_thread && how.patience != Patience::none
                                ? thread_marked_by(lock)
                                : 0;
    Object* result =
        joined != 0 ? call.block({use,
                                  joined,
                                  0,
                                  {},
                                  WaitKind::thread,
                                  uint8_t(format::kSeenBusy | wait_flags(how.patience)),
                                  0},
                                 real)
                    : wait_for_lock(call, use, is_reentry ? Patience::none : how.patience, is_busy, 0, real);

    // _acquire_restore returns None.
    const bool is_taken =
        result == api._Py_TrueStruct || (result != nullptr && type_of(result) != api.PyBool_Type);
    if (is_taken && is_lock && !known->has(format::kNotALock)) {
        if (!is_reentry) record_taking(call, *known, use, how.patience, !api.variant.is_free_threaded());
        for (unsigned i = is_reentry ? 0 : 1; i < how.depth; ++i) thread.holds.add({use, call.time()});
        // A lock that has been handed to a thread which has no GIL yet does not look busy.
        const format::Ticks waited = call.elapsed() != 0 || thread.gave_way == 0
                                         ? call.elapsed()
                                         : call.time() - std::min(call.time(), thread.gave_way);
        if (waited != 0 && known->has(format::kUsedAsLock)) shim::note_contention(use, waited);
    } else if (is_taken && role == Role::marks_thread) {
        watch_for_its_end<Type>(lock);
        mark_thread(thread, lock);
    } else if (is_taken && role == Role::joins_thread) {
        note_joined(lock, call);
    }
    thread.holds.clear_in_flight();
    call.finish(use.address, {result == nullptr ? -1 : is_taken ? 1 : 0, !is_taken});
    return result;
}

// Before each wait and notification, a Condition makes sure that its plain lock is held, by failing to take
// it. That is a third of a queue's calls, and they say nothing, so they are only counted. Returns the
// thread's state if this is one.
GPUTRACE_INLINE shim::Thread* count_as_ownership_check(Object* lock) {
    if (shim::settings.logs_gil_calls) return nullptr;
    shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME, plain.acquire_name.part);
    if (thread == nullptr) return nullptr;
    const KnownLock* known = find(lock);
    const bool is_check = known != nullptr && thread->holds.has(key_of(*known)) && is_checking_ownership();
    leave_recorder(*thread);
    if (!is_check) return nullptr;
    Call::count_only(plain.acquire_name, *thread, true);
    return thread;
}

template <LockType& Type>
GPUTRACE_INLINE Object* acquire(const Arguments& arguments, Function real) {
    const Patience patience = patience_of(Type, arguments);
    if (!Type.is_recursive && patience == Patience::none) {
        if (shim::Thread* thread = count_as_ownership_check(arguments.self))
            return pass_inside(*thread, arguments, real);
    }
    return take<Type>(arguments, {real, patience});
}

// threading.Semaphore is written in Python, around a Condition. What it has done shows in its variables:
// `rc` in acquire(self, blocking, timeout), and `n` in release(self, n).
[[gnu::noinline]] void note_use_of_semaphore(const Call& call, KnownLock& known, Role role) {
    if (role == Role::takes_place) {
        if (local_of_caller(3) == api._Py_TrueStruct) shim::note_place_taken(call, known);
    } else if (local_of_caller(1) == Reference(api.PyLong_FromUnsignedLong(1)).get()) {
        shim::note_place_given(call, known);
    } else {
        shim::note_hand_over(known);
    }
}

// Takes the lock off the thread's holds. False if the release is going to fail.
template <LockType& Type>
GPUTRACE_INLINE bool drop_hold(Call& call, Object* lock, KnownLock& known, bool is_wholly) {
    if (!Type.is_recursive) {
        if (known.holder.load(std::memory_order_relaxed) == nullptr && !is_locked(Type, lock, &known))
            return false;
        record_release(call, known);
        return true;
    }
    shim::Holds& holds = call.thread().holds;
    format::Hold hold{};
    unsigned depth = 0;
    while ((is_wholly || depth == 0) && holds.remove(key_of(known), hold)) ++depth;
    if (is_wholly) saved_depth = depth;
    if (depth != 0 && !holds.has(key_of(known))) known.holder.store(nullptr, std::memory_order_relaxed);
    return depth != 0;
}

// Returns the role of the release, as far as a future is concerned.
GPUTRACE_INLINE Role note_release(const Call& call, KnownLock& known, Role role) {
    if (role == Role::has_relayed_future) known.is_relayed.store(true, std::memory_order_relaxed);
    if (role == Role::has_failed_future && known.is_relayed.load(std::memory_order_relaxed))
        role = Role::none;
    shim::note_signal(call, format::SignalKind::released, uint64_t(key_of(known).id), call.time());
    if (role == Role::takes_place || role == Role::gives_place) note_use_of_semaphore(call, known, role);
    return role;
}

template <LockType& Type>
GPUTRACE_INLINE Object* give_up(const Arguments& arguments, Function real, bool is_wholly = false) {
    Role role = Role::none;
    Object* result = nullptr;
    if (Call call(Type.release_name); call) {
        role = role_at(call.stack());
        call.stamp();
        KnownLock* known = find(arguments.self);
        const bool is_held = known != nullptr && drop_hold<Type>(call, arguments.self, *known, is_wholly);
        const bool is_future_s = is_held && is_about_a_future(note_release(call, *known, role));
        result = call.forward([&] {
            if (is_future_s) note_use_of_future(key_of(*known).id, role);
            return pass_inside(call.thread(), arguments, real);
        });
        call.thread().holds.clear_in_flight();
        call.finish(address_of(arguments.self), {result == nullptr ? -1 : 0, result == nullptr});
    } else {
        result = arguments.pass_to(real);
    }
    if (role == Role::starts_thread && result != nullptr) learn_thread_name();
    if (role == Role::joins_thread && result != nullptr) look_for_last_exception();
    return result;
}

template <LockType& Type>
bool hook_type(std::span<Method> table) {
    for (const char* name : {"acquire", "__enter__", "release", "__exit__"}) {
        if (method_named(table, name) == nullptr) return false;
    }
    Type.table = table.data();
    Type.acquire_flags = flags_of(table, "acquire");
    if ((Type.acquire_flags & (Method::kTakesTuple | Method::kTakesArray)) == 0) return false;
    if (const Method* locked = method_named(table, "locked"); locked != nullptr && !Type.is_recursive)
        Type.locked = locked->function;

    const Function release = [](Object* self, void* a, void* b, void* c) {
        return give_up<Type>({self, a, b, c}, Type.release);
    };
    Type.acquire = replace(table, "acquire", [](Object* self, void* a, void* b, void* c) {
        return acquire<Type>({self, a, b, c}, Type.acquire);
    });
    Type.release = replace(table, "release", release);
    // Old names for the same functions. From 3.15 the first says its own name in its errors.
    Type.old_acquire = replace(table, "acquire_lock", [](Object* self, void* a, void* b, void* c) {
        return acquire<Type>({self, a, b, c}, Type.old_acquire);
    });
    replace(table, "release_lock", release);
    Type.enter = replace(table, "__enter__", [](Object* self, void* a, void* b, void* c) {
        return take<Type>({self, a, b, c}, {Type.enter, Patience::unlimited, true});
    });
    Type.exit = replace(table, "__exit__", [](Object* self, void* a, void* b, void* c) {
        return give_up<Type>({self, a, b, c}, Type.exit);
    });
    Type.reinitialize = replace(table, "_at_fork_reinit", [](Object* self, void* a, void* b, void* c) {
        forget(self);
        return Type.reinitialize(self, a, b, c);
    });
    return true;
}

}  // namespace

bool hook_locks(std::span<Method> table) { return hook_type<plain>(table); }

bool hook_recursive_locks(std::span<Method> table) {
    if (!hook_type<recursive>(table)) return false;
    real_release_save = replace(table, "_release_save", [](Object* self, void* a, void* b, void* c) {
        return give_up<recursive>({self, a, b, c}, real_release_save, true);
    });
    real_acquire_restore = replace(table, "_acquire_restore", [](Object* self, void* a, void* b, void* c) {
        return take<recursive>({self, a, b, c},
                               {real_acquire_restore, Patience::unlimited, false, saved_depth});
    });
    return true;
}

}  // namespace gputrace::interposers::python
