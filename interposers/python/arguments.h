// The arguments of a method that is written in C, in any of the interpreter's calling conventions.
#pragma once

#include <cstddef>

#include "interposers/hook.h"
#include "interposers/python/interpreter.h"

namespace gputrace::interposers::python {

struct Arguments {
    Object* self;
    void* a;
    void* b;
    void* c;

    Object* pass_to(Method::Function function) const { return function(self, a, b, c); }

    // Given by position or by name, to a method with these flags; or null.
    Object* find(int flags, ptrdiff_t index, const char* name) const {
        if ((flags & Method::kTakesArray) != 0) return find_in_array(flags, index, name);
        auto* tuple = static_cast<Object*>(a);
        if (index < member<ptrdiff_t>(tuple, kObjectSize)) return api.PyTuple_GetItem(tuple, index);
        return (flags & Method::kTakesKeywords) != 0 && b != nullptr
                   ? api.PyDict_GetItemString(static_cast<Object*>(b), name)
                   : nullptr;
    }

private:
    Object* find_in_array(int flags, ptrdiff_t index, const char* name) const {
        auto* values = static_cast<Object**>(a);
        const auto count = ptrdiff_t(address_of(b));
        if (index < count) return values[index];
        auto* names = (flags & Method::kTakesKeywords) != 0 ? static_cast<Object*>(c) : nullptr;
        for (ptrdiff_t i = 0; names != nullptr && i < member<ptrdiff_t>(names, kObjectSize); ++i) {
            if (api.PyUnicode_CompareWithASCIIString(api.PyTuple_GetItem(names, i), name) == 0)
                return values[count + i];
        }
        return nullptr;
    }
};

}  // namespace gputrace::interposers::python
