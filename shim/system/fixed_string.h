#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gputrace::shim {

// Builds a string without allocating. All zeros is the empty string.
template <size_t Capacity>
class FixedString {
public:
    FixedString& operator<<(std::string_view text) {
        for (const char c : text) {
            overflowed_ = overflowed_ || size_ == Capacity - 1;
            if (!overflowed_) bytes_[size_++] = c;
        }
        bytes_[size_] = '\0';
        return *this;
    }

    FixedString& number(uint64_t value, unsigned base = 10, unsigned width = 1) {
        char digits[20];
        size_t first = sizeof digits;
        while (first > 0 && (value != 0 || sizeof digits - first < width)) {
            digits[--first] = "0123456789abcdef"[value % base];
            value /= base;
        }
        return *this << std::string_view(digits + first, sizeof digits - first);
    }

    FixedString& clear() { return truncate(0); }

    // To a size that it has had.
    FixedString& truncate(size_t size) {
        size_ = size;
        overflowed_ = false;
        return *this << "";
    }

    const char* c_str() const { return bytes_; }
    char* data() { return bytes_; }
    std::string_view view() const { return {bytes_, size_}; }
    bool overflowed() const { return overflowed_; }

private:
    size_t size_ = 0;
    bool overflowed_ = false;
    char bytes_[Capacity] = {};
};

using Path = FixedString<4096>;

// Removes and returns what comes before the first `separator`, and removes that too.
inline std::string_view take_field(std::string_view& text, char separator) {
    size_t length = 0;
    while (length < text.size() && text[length] != separator) ++length;
    const std::string_view field(text.data(), length);
    text.remove_prefix(length < text.size() ? length + 1 : length);
    return field;
}

inline bool parse_number(std::string_view text, unsigned base, uint64_t& value) {
    value = 0;
    for (const char c : text) {
        const unsigned digit = c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : base;
        if (digit >= base || value > (UINT64_MAX - digit) / base) return false;
        value = value * base + digit;
    }
    return !text.empty();
}

// Copies as much as fits, and fills the rest with NULs.
template <size_t Size>
void copy_text(char (&target)[Size], std::string_view text) {
    for (size_t i = 0; i < Size; ++i) target[i] = i < text.size() && i < Size - 1 ? text[i] : '\0';
}

}  // namespace gputrace::shim
