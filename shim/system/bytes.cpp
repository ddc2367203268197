// The shim's own, hidden, copies of libc's string functions, which the compiler calls too. A sanitizer's
// would be found first: those crash while it starts, which is when it calls dlsym, and later check memory
// that is ours.
#include <cstddef>
#include <cstdint>

#define GPUTRACE_OWN(result, name, parameters)                                        \
    extern "C" [[gnu::visibility("hidden")]] result own_##name parameters asm(#name); \
    extern "C" result own_##name parameters

namespace gputrace::shim {

// Volatile, or the compiler would turn these loops into calls of themselves.
using Bytes = const volatile unsigned char*;
using Word [[gnu::may_alias, gnu::aligned(1)]] = uint64_t;

GPUTRACE_OWN(void*, memcpy, (void* target, const void* source, size_t size)) {
    auto* to = static_cast<volatile unsigned char*>(target);
    const auto* from = static_cast<Bytes>(source);
    for (; size >= sizeof(Word); size -= sizeof(Word), to += sizeof(Word), from += sizeof(Word))
        *reinterpret_cast<volatile Word*>(to) = *reinterpret_cast<const volatile Word*>(from);
    while (size-- > 0) *to++ = *from++;
    return target;
}

GPUTRACE_OWN(void*, memmove, (void* target, const void* source, size_t size)) {
    if (reinterpret_cast<uintptr_t>(target) - reinterpret_cast<uintptr_t>(source) >= size)
        return own_memcpy(target, source, size);
    auto* to = static_cast<volatile unsigned char*>(target) + size;
    const auto* from = static_cast<Bytes>(source) + size;
    for (; size >= sizeof(Word); size -= sizeof(Word))
        *reinterpret_cast<volatile Word*>(to -= sizeof(Word)) =
            *reinterpret_cast<const volatile Word*>(from -= sizeof(Word));
    while (size-- > 0) *--to = *--from;
    return target;
}

GPUTRACE_OWN(void*, memset, (void* target, int value, size_t size)) {
    auto* to = static_cast<volatile unsigned char*>(target);
    for (; size >= sizeof(Word); size -= sizeof(Word), to += sizeof(Word))
        *reinterpret_cast<volatile Word*>(to) = uint8_t(value) * uint64_t{0x0101010101010101};
    while (size-- > 0) *to++ = uint8_t(value);
    return target;
}

GPUTRACE_OWN(int, memcmp, (Bytes a, Bytes b, size_t size)) {
    for (; size > 0; --size, ++a, ++b) {
        if (*a != *b) return *a - *b;
    }
    return 0;
}

// Clang's form of memcmp for equality.
GPUTRACE_OWN(int, bcmp, (Bytes a, Bytes b, size_t size)) { return own_memcmp(a, b, size); }

GPUTRACE_OWN(Bytes, memchr, (Bytes bytes, int value, size_t size)) {
    for (; size > 0; --size, ++bytes) {
        if (*bytes == uint8_t(value)) return bytes;
    }
    return nullptr;
}

GPUTRACE_OWN(size_t, strlen, (Bytes text)) { return size_t(own_memchr(text, 0, SIZE_MAX) - text); }

GPUTRACE_OWN(int, strncmp, (Bytes a, Bytes b, size_t size)) {
    for (; size > 0; --size, ++a, ++b) {
        const int byte = *a;
        if (byte != *b || byte == 0) return byte - *b;
    }
    return 0;
}

GPUTRACE_OWN(int, strcmp, (Bytes a, Bytes b)) { return own_strncmp(a, b, SIZE_MAX); }

GPUTRACE_OWN(Bytes, strchr, (Bytes text, int value)) { return own_memchr(text, value, own_strlen(text) + 1); }

GPUTRACE_OWN(Bytes, strrchr, (Bytes text, int value)) {
    for (size_t at = own_strlen(text) + 1; at-- > 0;) {
        if (text[at] == uint8_t(value)) return text + at;
    }
    return nullptr;
}

GPUTRACE_OWN(size_t, strcspn, (Bytes text, Bytes stops)) {
    size_t length = 0;
    while (own_strchr(stops, text[length]) == nullptr) ++length;
    return length;
}

GPUTRACE_OWN(Bytes, strstr, (Bytes text, Bytes wanted)) {
    for (const size_t size = own_strlen(wanted); own_strncmp(text, wanted, size) != 0; ++text) {
        if (*text == 0) return nullptr;
    }
    return text;
}

}  // namespace gputrace::shim
