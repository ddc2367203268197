// The CPython in this process, found by its exported symbols. The shim has none of its headers.
//
// "With the GIL" here also stands for a thread that runs code in a free-threaded build. It may then call the
// interpreter, but nothing keeps other threads out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "shim/format/file.h"
#include "shim/stacks/frame_rule.h"
#include "shim/system/fixed_string.h"

namespace gputrace::interposers::python {

struct Object;

template <class T>
T field(const void* object, size_t offset) {
    T value;
    std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof value);
    return value;
}

using Layout = format::PythonLayout;

// What the hooks call, or compare with: name in the interpreter, and type. The first needs no GIL.
#define GPUTRACE_PYTHON_API(X)                                     \
    X(Py_IsInitialized, int())                                     \
    X(PyDict_GetItemString, Object*(Object*, const char*))         \
    X(PyErr_Clear, void())                                         \
    X(PyException_GetCause, Object*(Object*))                      \
    X(PyException_GetContext, Object*(Object*))                    \
    X(PyException_GetTraceback, Object*(Object*))                  \
    X(PyFloat_AsDouble, double(Object*))                           \
    X(PyFrame_GetCode, Object*(Object*))                           \
    X(PyList_GetItem, Object*(Object*, ptrdiff_t))                 \
    X(PyList_GetSlice, Object*(Object*, ptrdiff_t, ptrdiff_t))     \
    X(PyLong_AsUnsignedLong, unsigned long(Object*))               \
    X(PyLong_FromUnsignedLong, Object*(unsigned long))             \
    X(PyMapping_GetItemString, Object*(Object*, const char*))      \
    X(PyMember_GetOne, Object*(Object*, const void*))              \
    X(PyObject_GenericGetDict, Object*(Object*, void*))            \
    X(PySys_GetObject, Object*(const char*))                       \
    X(PyObject_GetItem, Object*(Object*, Object*))                 \
    X(PyObject_GetAttrString, Object*(Object*, const char*))       \
    X(PyLong_AsLong, long(Object*))                                \
    X(PyTuple_GetItem, Object*(Object*, ptrdiff_t))                \
    X(PyTuple_Size, ptrdiff_t(Object*))                            \
    X(PyUnicode_CompareWithASCIIString, int(Object*, const char*)) \
    X(Py_IncRef, void(Object*))                                    \
    X(Py_DecRef, void(Object*))                                    \
    X(PyBool_Type, Object)                                         \
    X(PyTraceBack_Type, Object)                                    \
    X(PyCode_Type, Object)                                         \
    X(PyDict_Type, Object)                                         \
    X(PyExc_OSError, Object*)                                      \
    X(PyExc_SystemExit, Object*)                                   \
    X(PyFloat_Type, Object)                                        \
    X(PyLong_Type, Object)                                         \
    X(PyTuple_Type, Object)                                        \
    X(PyUnicode_Type, Object)                                      \
    X(_Py_TrueStruct, Object)

struct Interpreter {
#define GPUTRACE_MEMBER(name, ...) std::add_pointer_t<__VA_ARGS__> name;
    GPUTRACE_PYTHON_API(GPUTRACE_MEMBER)
#undef GPUTRACE_MEMBER
    int (*is_finalizing)();
    void* (*own_state)();  // the calling thread's, or null
    Layout layout;
    format::PythonVariant variant;
    unsigned minor_version;
    shim::CodeRange module;
};

// Complete before any of the Python hooks can run.
inline constinit Interpreter api{};

// Offsets for member(), which are the same in every version.
inline constexpr size_t kObjectType = 8;
inline constexpr size_t kObjectSize = 16;
inline constexpr size_t kTypeName = 24;
inline constexpr size_t kTypeDeallocator = 48;
inline constexpr size_t kTypeMethods = 232;
inline constexpr size_t kTypeBase = 256;
inline constexpr size_t kTypeInitializer = 296;

// `offset` is where it lies in a build with a GIL.
template <class T>
T member(const Object* object, size_t offset) {
    return field<T>(object, api.variant.header_growth + offset);
}

inline Object* type_of(const Object* object) { return member<Object*>(object, kObjectType); }

using Deallocator = void (*)(Object*);
using Initializer = int (*)(Object*, Object*, Object*);

template <class Function>
Function& slot_of(Object* type, size_t offset) {
    return *reinterpret_cast<Function*>(reinterpret_cast<char*>(type) + api.variant.header_growth + offset);
}

inline Deallocator& deallocator_of(Object* type) { return slot_of<Deallocator>(type, kTypeDeallocator); }
inline Initializer& initializer_of(Object* type) { return slot_of<Initializer>(type, kTypeInitializer); }

// A new reference, which may be null. Only with the GIL, and never inside a Call: releasing an object
// can run any Python code.
class Reference {
public:
    explicit Reference(Object* object) : object_(object) {
        if (object == nullptr) api.PyErr_Clear();
    }
    Reference(Reference&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Reference& operator=(Reference&& other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    Reference(const Reference&) = delete;
    Reference& operator=(const Reference&) = delete;
    ~Reference() { api.Py_DecRef(object_); }

    // One more, to an object that cannot go meanwhile.
    static Reference to(Object* object) {
        api.Py_IncRef(object);
        return Reference(object);
    }

    Object* get() const { return object_; }
    bool is_a(const Object* type) const { return object_ != nullptr && type_of(object_) == type; }

private:
    Object* object_;
};

inline Reference attribute(Object* object, const char* name) {
    return Reference(object != nullptr ? api.PyObject_GetAttrString(object, name) : nullptr);
}

inline Reference item(Object* dictionary, const char* key) {
    const bool is_plain = dictionary != nullptr && type_of(dictionary) == api.PyDict_Type;
    return Reference(is_plain ? api.PyMapping_GetItemString(dictionary, key) : nullptr);
}

// For an object that may be of the program's own class, whose properties and __getattribute__ must not run.
inline Reference variable_of(Object* object, const char* name) {
    return item(Reference(object != nullptr ? api.PyObject_GenericGetDict(object, nullptr) : nullptr).get(),
                name);
}

// If it has been imported. PyImport_GetModuleDict aborts late in an interpreter's end.
inline Reference module_named(const char* name) { return item(api.PySys_GetObject("modules"), name); }

inline std::string_view bytes_of(const Object* bytes) {
    constexpr size_t kData = 32;
    return {reinterpret_cast<const char*>(bytes) + api.variant.header_growth + kData,
            member<size_t>(bytes, kObjectSize)};
}

using Text = shim::FixedString<512>;

// Those of a str. They need no GIL as long as the object stays alive.
struct Characters {
    explicit Characters(const Object* string);

    // As UTF-8, from `first` to before `last`.
    template <size_t Capacity>
    void append_to(shim::FixedString<Capacity>& text, ptrdiff_t first, ptrdiff_t last) const {
        for (ptrdiff_t i = first; i < last && !text.overflowed(); ++i) {
            char bytes[4];
            text << std::string_view(bytes, encode(i, bytes));
        }
    }

    ptrdiff_t count = 0;

private:
    size_t encode(ptrdiff_t index, char (&bytes)[4]) const;

    const char* data_ = nullptr;
    unsigned width_ = 0;
};

inline void append_text(Text& text, const Object* string) {
    const Characters characters(string);
    characters.append_to(text, 0, characters.count);
}

// An entry of a table of built-in functions. Replacing `function` takes effect at once, everywhere.
struct Method {
    using Function = Object* (*)(Object*, void*, void*, void*);  // fits every calling convention
    static constexpr int kTakesTuple = 1;
    static constexpr int kTakesKeywords = 2;
    static constexpr int kTakesArray =
        0x80;  // and a count; keywords as a tuple of names, with their values last

    const char* name;
    Function function;
    int flags;
    const char* documentation;
};

// Null, and 0, if the table has no function of this name.
Method* method_named(std::span<Method> table, const char* name);
int flags_of(std::span<Method> table, const char* name);

// Puts `hook` in place of the table's function of this name, and returns that; or null.
Method::Function replace(std::span<Method> table, const char* name, Method::Function hook);

// Each is given the one table of the interpreter's that it is about, and returns false if that will not do.
bool hook_locks(std::span<Method> table);
bool hook_recursive_locks(std::span<Method> table);
bool hook_thread_handles(std::span<Method> table);
bool hook_exceptions(std::span<Method> table);
bool hook_exit(std::span<Method> table);
bool hook_abrupt_exit(std::span<Method> table);

}  // namespace gputrace::interposers::python
