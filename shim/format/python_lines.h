// How both halves read a CPython code object's table of lines. The interpreter's own function for that also
// reads what another thread can change, unless there is a GIL.
#pragma once

#include <cstdint>
#include <string_view>

namespace gputrace::format {

// Before 3.11: pairs of steps in the code and in the line. 3.9 moves the line after the step, 3.10 before.
constexpr int line_from_pairs(bool line_comes_first, std::string_view table, int64_t line, int64_t offset) {
    constexpr int8_t kNoLine = -128;
    int64_t end = 0;
    for (size_t i = 0; i + 1 < table.size(); i += 2) {
        const auto step = int8_t(table[i + 1]);
        end += uint8_t(table[i]);
        if (!line_comes_first && end > offset) break;
        if (!line_comes_first || step != kNoLine) line += step;
        if (end > offset) break;
    }
    return int(line);
}

// From 3.11: entries whose first byte, alone, has its top bit set; then four bits of kind and three of
// length.
constexpr int line_from_locations(std::string_view table, int64_t line, int64_t offset) {
    int64_t end = 0;
    for (size_t i = 0; i < table.size() && end <= offset; ++i) {
        const auto first = uint8_t(table[i]);
        if ((first & 0x80) == 0) continue;
        const int kind = first >> 3 & 15;
        if (kind == 11 || kind == 12) line += kind - 10;
        if (kind == 13 || kind == 14) {
            int64_t step = 0;
            for (size_t k = 0; k < 5 && i + 1 + k < table.size(); ++k) {
                step |= int64_t(table[i + 1 + k] & 63) << 6 * k;
                if ((table[i + 1 + k] & 64) == 0) break;
            }
            line += (step & 1) != 0 ? -(step >> 1) : step >> 1;
        }
        end += 2 * int64_t((first & 7) + 1);
    }
    return int(line);
}

// Of the instruction at this byte.
constexpr int python_line(uint64_t minor_version, std::string_view table, int first_line, int64_t offset) {
    if (offset < 0) return first_line;
    return minor_version >= 11 ? line_from_locations(table, first_line, offset)
                               : line_from_pairs(minor_version == 10, table, first_line, offset);
}

}  // namespace gputrace::format
