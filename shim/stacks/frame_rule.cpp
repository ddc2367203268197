#include "shim/stacks/frame_rule.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iterator>
#include <memory>

#include "shim/system/arch.h"

namespace gputrace::shim {
namespace {

using Base = Location::Base;

class Cursor {
public:
    constexpr Cursor(const uint8_t* begin, const uint8_t* end) : at_(begin), end_(end) {}

    // The body of the length-prefixed entry at `entry`. Linkers write no 64-bit entries.
    static Cursor of_entry(const uint8_t* entry) {
        const auto length = Cursor(entry, entry + 4).fixed<uint32_t>();
        return {entry + 4, entry + 4 + (length == UINT32_MAX ? 0 : length)};
    }

    bool done() const { return at_ >= end_; }
    const uint8_t* position() const { return at_; }
    const uint8_t* end() const { return end_; }

    template <class T>
    T fixed() {
        T value = 0;
        if (at_ + sizeof value <= end_) std::memcpy(&value, at_, sizeof value);
        at_ += sizeof value;
        return value;
    }

    uint64_t unsigned_leb() { return leb(false); }
    int64_t signed_leb() { return int64_t(leb(true)); }

    Cursor block() {
        const uint64_t length = unsigned_leb();
        const uint8_t* begin = at_;
        at_ += std::min<uint64_t>(length, done() ? 0 : end_ - at_);
        return {begin, at_};
    }

    // DW_EH_PE_*: the low half is the format, and 0x10 means relative to the value's own address.
    uintptr_t pointer(uint8_t encoding) {
        const uintptr_t base = (encoding & 0x70) == 0x10 ? reinterpret_cast<uintptr_t>(at_) : 0;
        switch (encoding & 0x0f) {
            case 0x01: return base + unsigned_leb();
            case 0x02: return base + fixed<uint16_t>();
            case 0x03: return base + fixed<uint32_t>();
            case 0x09: return base + signed_leb();
            case 0x0a: return base + fixed<int16_t>();
            case 0x0b: return base + fixed<int32_t>();
            default: return base + fixed<uint64_t>();
        }
    }

private:
    uint64_t leb(bool is_signed) {
        uint64_t value = 0;
        for (unsigned shift = 0; shift < 63; shift += 7) {
            const auto byte = fixed<uint8_t>();
            value |= uint64_t(byte & 0x7f) << shift;
            if ((byte & 0x80) != 0) continue;
            return is_signed && (byte & 0x40) != 0 ? value | ~uint64_t{0} << (shift + 7) : value;
        }
        return value;
    }

    const uint8_t* at_;
    const uint8_t* end_;
};

// The common information entry.
struct Cie {
    uint64_t code_factor = 0;
    int64_t data_factor = 0;
    uint64_t return_register = 0;
    uint8_t pointer_encoding = 0;
    bool has_augmentation_data = false;
    bool is_signal_frame = false;
    Cursor instructions{nullptr, nullptr};
};

Cie read_cie(const uint8_t* entry) {
    Cie cie;
    Cursor cursor = Cursor::of_entry(entry);
    cursor.fixed<uint32_t>();
    const auto version = cursor.fixed<uint8_t>();
    Cursor letters = cursor;
    while (cursor.fixed<uint8_t>() != 0) {
    }
    cie.code_factor = cursor.unsigned_leb();
    cie.data_factor = cursor.signed_leb();
    cie.return_register = version == 1 ? cursor.fixed<uint8_t>() : cursor.unsigned_leb();
    cie.has_augmentation_data = letters.fixed<char>() == 'z';
    if (cie.has_augmentation_data) {
        Cursor data = cursor.block();
        while (const char letter = letters.fixed<char>()) {
            if (letter == 'R') cie.pointer_encoding = data.fixed<uint8_t>();
            if (letter == 'P') data.pointer(data.fixed<uint8_t>());
            if (letter == 'L') data.fixed<uint8_t>();
            if (letter == 'S') cie.is_signal_frame = true;
        }
    }
    cie.instructions = cursor;
    return cie;
}

Base base_of(uint64_t dwarf_register) {
    return dwarf_register == arch::kStackPointer   ? Base::stack_pointer
           : dwarf_register == arch::kFramePointer ? Base::frame_pointer
                                                   : Base::unknown;
}

// Understands "register plus offset", followed by a dereference if `indirect` is given. Compilers and
// libc write no other expression for code that makes calls.
Location read_expression(Cursor expression, bool* indirect) {
    constexpr uint8_t kFirstRegisterOp = 0x70;
    constexpr uint8_t kDereferenceOp = 0x06;
    const Base base = base_of(uint8_t(expression.fixed<uint8_t>() - kFirstRegisterOp));
    const auto offset = int32_t(expression.signed_leb());
    if (indirect != nullptr) {
        *indirect = !expression.done();
        if (*indirect && expression.fixed<uint8_t>() != kDereferenceOp) return {};
    }
    return {expression.done() ? base : Base::unknown, offset};
}

// Runs call frame instructions, as in section 6.4.2 of DWARF 5, for the registers that a walk needs.
class Interpreter {
public:
    constexpr Interpreter() = default;

    Interpreter(const Cie& cie, uintptr_t function, Cursor instructions) : cie_(cie), rest_(instructions) {
        rule_.frame_pointer.base = Base::unchanged;
        rule_.is_signal_frame = cie.is_signal_frame;
        is_valid_ = true;
        for (Cursor initial = cie_.instructions; is_valid_ && !initial.done();) is_valid_ = step(initial);
        initial_ = rule_;
        location_ = function;
    }

    // It goes on from the last call, whose `pc` must be no higher.
    FrameRule rule_at(uintptr_t pc) {
        while (is_valid_ && !rest_.done() && location_ <= pc) is_valid_ = step(rest_);
        return is_valid_ ? rule_ : FrameRule{};
    }

private:
    bool step(Cursor& in) {
        const auto opcode = in.fixed<uint8_t>();
        const uint8_t operand = opcode & 0x3f;
        switch (opcode >> 6) {
            case 1: advance(operand); return true;
            case 2: set(operand, saved_at(int64_t(in.unsigned_leb()))); return true;
            case 3: restore(operand); return true;
            default: break;
        }
        switch (opcode) {
            case 0x00: return true;                                                 // nop
            case 0x01: location_ = in.pointer(cie_.pointer_encoding); return true;  // set_loc
            case 0x02: advance(in.fixed<uint8_t>()); return true;                   // advance_loc1
            case 0x03: advance(in.fixed<uint16_t>()); return true;                  // advance_loc2
            case 0x04: advance(in.fixed<uint32_t>()); return true;                  // advance_loc4
            case 0x0a: return remember();                                           // remember_state
            case 0x0b: return recall();                                             // restore_state
            case 0x0e: rule_.cfa.offset = int32_t(in.unsigned_leb()); return true;  // def_cfa_offset
            case 0x13: rule_.cfa.offset = scaled(in.signed_leb()); return true;     // def_cfa_offset_sf
            case 0x0f: rule_.cfa = read_expression(in.block(), &rule_.cfa_is_indirect); return true;
            case 0x2e: in.unsigned_leb(); return true;  // GNU_args_size
            default: return step_on_register(opcode, in.unsigned_leb(), in);
        }
    }

    bool step_on_register(uint8_t opcode, uint64_t which, Cursor& in) {
        switch (opcode) {
            case 0x05: set(which, saved_at(int64_t(in.unsigned_leb()))); return true;  // offset_extended
            case 0x11: set(which, saved_at(in.signed_leb())); return true;             // offset_extended_sf
            case 0x06: restore(which); return true;                                    // restore_extended
            case 0x07: set(which, {Base::undefined, 0}); return true;                  // undefined
            case 0x08: set(which, {Base::unchanged, 0}); return true;                  // same_value
            case 0x0c: define_cfa(which, int32_t(in.unsigned_leb())); return true;     // def_cfa
            case 0x12: define_cfa(which, scaled(in.signed_leb())); return true;        // def_cfa_sf
            case 0x0d: define_cfa(which, rule_.cfa.offset); return true;               // def_cfa_register
            case 0x10: set(which, read_expression(in.block(), nullptr)); return true;  // expression
            case 0x09:                                                                 // register
            case 0x14:                                                                 // val_offset
            case 0x15: in.unsigned_leb(); break;                                       // val_offset_sf
            case 0x16: in.block(); break;                                              // val_expression
            default: return false;
        }
        set(which, {});
        return true;
    }

    int32_t scaled(int64_t offset) const { return int32_t(offset * cie_.data_factor); }
    Location saved_at(int64_t offset) const { return {Base::cfa, scaled(offset)}; }
    void advance(uint64_t distance) { location_ += distance * cie_.code_factor; }

    void define_cfa(uint64_t which, int32_t offset) {
        rule_.cfa = {base_of(which), offset};
        rule_.cfa_is_indirect = false;
    }

    void set(uint64_t which, Location location) {
        if (which == arch::kFramePointer) rule_.frame_pointer = location;
        if (which == cie_.return_register) rule_.return_address = location;
        // The walk takes the caller's stack pointer to be the CFA, which longjmp and the like deny.
        if (which == arch::kStackPointer && !cie_.is_signal_frame) rule_.return_address = {};
    }

    void restore(uint64_t which) {
        set(which, which == arch::kFramePointer ? initial_.frame_pointer : initial_.return_address);
    }

    bool remember() {
        if (remembered_count_ == std::size(remembered_)) return false;
        remembered_[remembered_count_++] = rule_;
        return true;
    }

    bool recall() {
        if (remembered_count_ == 0) return false;
        rule_ = remembered_[--remembered_count_];
        return true;
    }

    Cie cie_;
    Cursor rest_{nullptr, nullptr};
    bool is_valid_ = false;
    uintptr_t location_ = 0;
    FrameRule rule_{};
    FrameRule initial_{};
    FrameRule remembered_[6] = {};
    unsigned remembered_count_ = 0;
};

// Searches the table of .eh_frame_hdr, in the one encoding that linkers give it.
const uint8_t* find_entry(const uint8_t* header, uintptr_t pc) {
    struct Row {
        int32_t function;
        int32_t entry;
    };
    constexpr uint8_t kOmitted = 0xff;
    constexpr uint8_t kOffsetsFromHeader = 0x3b;
    if (header == nullptr || header[0] != 1 || header[2] == kOmitted || header[3] != kOffsetsFromHeader)
        return nullptr;
    Cursor cursor(header + 4, header + 20);
    cursor.pointer(header[1]);
    const uintptr_t count = cursor.pointer(header[2]);
    const auto* rows = reinterpret_cast<const Row*>(cursor.position());
    const auto wanted = int64_t(pc - reinterpret_cast<uintptr_t>(header));
    const Row* after =
        std::partition_point(rows, rows + count, [&](Row row) { return row.function <= wanted; });
    return after == rows ? nullptr : header + after[-1].entry;
}

// The frame description entry.
struct Fde {
    Cie cie;
    CodeRange code{};
    Cursor instructions{nullptr, nullptr};
};

// Its code is empty if `entry` is no such entry.
Fde read_fde(const uint8_t* entry) {
    if (entry == nullptr) return {};
    Cursor cursor = Cursor::of_entry(entry);
    const auto distance_to_cie = cursor.fixed<uint32_t>();
    if (distance_to_cie == 0) return {};
    const Cie cie = read_cie(entry + 4 - distance_to_cie);
    const uintptr_t begin = cursor.pointer(cie.pointer_encoding);
    const uintptr_t size = cursor.pointer(cie.pointer_encoding & 0x0f);
    if (cie.has_augmentation_data) cursor.block();
    return {cie, {begin, begin + size}, cursor};
}

FrameRule rule_at(const Fde& fde, uintptr_t pc) {
    return fde.code.contains(pc) ? Interpreter(fde.cie, fde.code.begin, fde.instructions).rule_at(pc)
                                 : FrameRule{};
}

// A framework registers thousands of operators in one function, and each call there is a new address.
// Starting from its top each time would take quadratic time.
class LatestLongFunction {
public:
    static bool suits(const Fde& fde) { return fde.instructions.end() - fde.instructions.position() > 1024; }

    // One that finds it in use, perhaps for good after a fork or a longjmp, does without.
    [[gnu::noinline]] FrameRule rule_at(const void* module, const Fde& fde, uintptr_t pc) {
        // acquire and release: guards the other members.
        if (is_in_use_.exchange(true, std::memory_order_acquire)) return shim::rule_at(fde, pc);
        if (module != module_ || fde.code.begin != function_ || pc < pc_)
            std::construct_at(&interpreter_, fde.cie, fde.code.begin, fde.instructions);
        module_ = module;
        function_ = fde.code.begin;
        pc_ = pc;
        const FrameRule rule = interpreter_.rule_at(pc);
        is_in_use_.store(false, std::memory_order_release);
        return rule;
    }

private:
    std::atomic<bool> is_in_use_{};
    const void* module_ = nullptr;
    uintptr_t function_ = 0;
    uintptr_t pc_ = 0;
    Interpreter interpreter_;
};

constinit LatestLongFunction latest_long_function;

}  // namespace

FrameRule read_frame_rule(const void* module, const uint8_t* eh_frame_header, uintptr_t pc) {
    const Fde fde = read_fde(find_entry(eh_frame_header, pc));
    return fde.code.contains(pc) && LatestLongFunction::suits(fde)
               ? latest_long_function.rule_at(module, fde, pc)
               : rule_at(fde, pc);
}

void find_function(const uint8_t* eh_frame_header, uintptr_t pc, CodeRange (&parts)[2]) {
    const Fde own = read_fde(find_entry(eh_frame_header, pc));
    if (!own.code.contains(pc)) return;
    parts[0] = own.code;
    // The other part has the next entry, and unlike a function it begins with a frame already made.
    const Fde next = read_fde(own.instructions.end());
    const Location cfa = rule_at(next, next.code.begin).cfa;
    if (cfa.base == Base::frame_pointer || cfa.offset > int32_t(sizeof(uintptr_t))) parts[1] = next.code;
}

}  // namespace gputrace::shim
