// Writes protocol buffers' wire format. That is three cases, where libprotobuf and Perfetto's generated
// classes would outweigh the rest of the program.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gputrace::exports {

class Message {
public:
    Message& number(unsigned field, uint64_t value) {
        varint(field << 3);
        varint(value);
        return *this;
    }

    Message& fixed64(unsigned field, uint64_t value) {
        varint(field << 3 | 1);
        for (int shift = 0; shift < 64; shift += 8) bytes_ += char(value >> shift);
        return *this;
    }

    Message& text(unsigned field, std::string_view value) {
        varint(field << 3 | 2);
        varint(value.size());
        bytes_ += value;
        return *this;
    }

    Message& message(unsigned field, const Message& value) { return text(field, value.bytes_); }

    const std::string& bytes() const { return bytes_; }

private:
    void varint(uint64_t value) {
        for (; value >= 0x80; value >>= 7) bytes_ += char(value | 0x80);
        bytes_ += char(value);
    }

    std::string bytes_;
};

}  // namespace gputrace::exports
