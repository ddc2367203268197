#include "interposers/python/threads.h"

#include <pthread.h>

#include "interposers/python/exceptions.h"
#include "shim/containers/handle_map.h"

namespace gputrace::interposers::python {
namespace {

struct Mark {
    pthread_t handle;
    format::ThreadRecord* record;
    format::ThreadSerial serial;
    uint32_t generation;
};

constinit shim::HandleMap<Mark, 1 << 20> marks{};
Method::Function real_join;
Method::Function real_set_done;

const Mark* mark_of(const Object* lock) {
    const Mark* mark = marks.find(address_of(lock));
    return mark != nullptr && mark->generation == shim::fork_generation ? mark : nullptr;
}

pthread_t handle_of(Object* thread_handle) {
    const Reference ident = attribute(thread_handle, "ident");
    return ident.is_a(api.PyLong_Type) ? api.PyLong_AsUnsignedLong(ident.get()) : 0;
}

// From 3.13. It waits on an event first, and calls pthread_join only once the thread is done.
Object* join(Object* self, void* arguments, void* b, void* c) {
    static constinit shim::CallName name{"threading.Thread.join", shim::Part::threads};
    const pthread_t handle = handle_of(self);
    auto* tuple = static_cast<Object*>(arguments);
    const Object* timeout = api.PyTuple_Size(tuple) > 0 ? api.PyTuple_GetItem(tuple, 0) : nullptr;
    const bool is_timed =
        timeout != nullptr && (type_of(timeout) == api.PyFloat_Type || type_of(timeout) == api.PyLong_Type);
    Call call(name);
    if (!call || handle == pthread_self())
        return call ? call.forward([&] { return real_join(self, arguments, b, c); })
                    : real_join(self, arguments, b, c);
    format::Wait wait{
        {}, handle, 0, {}, WaitKind::thread, uint8_t(format::kSeenBusy | (is_timed ? format::kTimed : 0)), 0};
    wait.lock.kind = format::LockKind::python_lock;
    Object* result = call.block(wait, [&] { return real_join(self, arguments, b, c); });
    call.finish(handle, {result == nullptr ? -1 : 0, result == nullptr});
    return result;
}

// From 3.13. The main thread calls it as it begins to shut down.
Object* set_done(Object* self, void* a, void* b, void* c) {
    look_for_last_exception();
    return real_set_done(self, a, b, c);
}

}  // namespace

void learn_thread_name() {
    const Reference active = variable_of(module_named("threading").get(), "_active");
    const Reference ident(api.PyLong_FromUnsignedLong(pthread_self()));
    if (!active.is_a(api.PyDict_Type) || ident.get() == nullptr) return;
    const Reference name =
        variable_of(Reference(api.PyObject_GetItem(active.get(), ident.get())).get(), "_name");
    if (!name.is_a(api.PyUnicode_Type) || shim::current_thread == nullptr) return;
    Text text;
    append_text(text, name.get());
    shim::copy_text(shim::current_thread->record->name, text.view());
}

void mark_thread(const shim::Thread& thread, const Object* lock) {
    marks.insert(address_of(lock), {pthread_self(), thread.record, thread.serial, shim::fork_generation});
}

void forget_thread_mark(const Object* lock) { marks.erase(address_of(lock)); }

uint64_t thread_marked_by(const Object* lock) {
    const Mark* mark = mark_of(lock);
    // Once it has ended, its handle can be another's.
    return mark != nullptr && mark->record->serial == mark->serial && mark->record->ended == 0 ? mark->handle
                                                                                               : 0;
}

void note_joined(const Object* lock, const Call& call) {
    const Mark* mark = mark_of(lock);
    if (mark == nullptr) return;
    call.thread().mark_ordering_point(call.time());
    if (mark->record->serial != mark->serial || mark->record->joined != 0) return;
    mark->record->joiner = call.thread().serial;
    shim::commit(mark->record->joined, call.time());
}

bool hook_thread_handles(std::span<Method> table) {
    if (flags_of(table, "join") != Method::kTakesTuple) return false;
    real_join = replace(table, "join", join);
    real_set_done = replace(table, "_set_done", set_done);
    return true;
}

}  // namespace gputrace::interposers::python
