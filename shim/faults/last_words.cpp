#include "shim/faults/last_words.h"

#include <cstring>

#include "shim/faults/throws.h"
#include "shim/stacks/modules.h"
#include "shim/system/fixed_string.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {
namespace {

// As the Itanium C++ ABI lays it out.
struct TypeInfo {
    const void* const* vtable;
    const char* name;
    const TypeInfo* base;  // of a class with one

    std::string_view kind() const { return static_cast<const TypeInfo*>(vtable[-1])->name; }
};

bool is_standard_exception(const TypeInfo* type) {
    while (type->kind() == "N10__cxxabiv120__si_class_type_infoE") type = type->base;
    return std::string_view(type->name) == "St9exception";
}

// Only a runtime that has just called abort is asked. It has then used its thread-local storage already,
// which might otherwise be allocated now, under a lock that this thread holds.
void read_exception(const Module& runtime, format::CrashRecord& record) {
    const auto current_type =
        reinterpret_cast<const TypeInfo* (*)()>(symbol_of(runtime, "__cxa_current_exception_type"));
    // An exception_ptr is returned through a pointer, and holds the address of the thrown object.
    const auto current_exception =
        reinterpret_cast<void (*)(void**)>(symbol_of(runtime, "_ZSt17current_exceptionv"));
    if (current_type == nullptr) return;
    const auto count_in_flight =
        reinterpret_cast<int (*)()>(symbol_of(runtime, "_ZSt19uncaught_exceptionsv"));
    if (count_in_flight != nullptr && count_in_flight() > 0) record.flags |= format::kUnwinding;
    const TypeInfo* type = current_type();
    void* object = nullptr;
    if (type != nullptr && current_exception != nullptr) current_exception(&object);
    // One that is being handled meanwhile is not the one that unwinds.
    const bool is_unwinding = (record.flags & format::kUnwinding) != 0;
    if (is_unwinding || object != nullptr)
        describe_throw(symbol_of(runtime, kExceptionAllocator), is_unwinding ? nullptr : object, record);
    if (type == nullptr) return;
    record.flags |= format::kTerminated;
    copy_text(record.exception, type->name + (type->name[0] == '*' ? 1 : 0));
    // Under any other handler, what() has not been called yet, and might wait for a lock that the thrower
    // holds.
    const auto handler = reinterpret_cast<void* (*)()>(symbol_of(runtime, "_ZSt13get_terminatev"));
    if (handler == nullptr || handler() != symbol_of(runtime, "_ZN9__gnu_cxx27__verbose_terminate_handlerEv"))
        return;
    if (object == nullptr || !is_standard_exception(type)) return;
    // After the two destructors. The runtime's own handler has just called it too.
    const auto what = (*static_cast<const char* (*const* const*)(void*)>(object))[2];
    copy_text(record.message, what(object));
}

}  // namespace

void read_last_words(format::CrashRecord& record) {
    // libc keeps this for those who read core dumps: a size, and then the text.
    const auto* message =
        static_cast<const char* const*>(symbol_beside("gnu_get_libc_version", "__abort_msg"));
    if (message != nullptr && *message != nullptr) copy_text(record.message, *message + sizeof(unsigned));
    if (const Module* caller = abort_caller != 0 ? module_at(abort_caller - 1) : nullptr)
        read_exception(*caller, record);
}

}  // namespace gputrace::shim
