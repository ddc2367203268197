#include "analyzer/monitor/python_reader.h"

#include <algorithm>
#include <cstring>

#include "shim/format/python_lines.h"

namespace gputrace::monitor {
namespace {

// The same in every version.
constexpr size_t kLength = 16;
constexpr size_t kBytesData = 32;
constexpr size_t kStringState = 32;

constexpr size_t kMostFrames = 512;
constexpr uint64_t kMostSlots = 256;

void append_utf8(std::string& text, uint32_t point) {
    const unsigned more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += char(more == 0 ? point : 0xff80 >> more | point >> 6 * more);
    for (unsigned left = more; left-- > 0;) text += char(0x80 | (point >> 6 * left & 0x3f));
}

}  // namespace

PythonReader::PythonReader(const Remote& memory, const format::FileHeader& header, symbols::OwnCode own_code)
    : memory_(memory),
      own_code_(std::move(own_code)),
      layout_(header.python),
      variant_(header.python_variant),
      code_type_(header.python_code_type),
      version_(header.python_version),
      runtime_(header.python_runtime) {}

// Each interpreter has a list, at offsets that the runtime's first words give.
void PythonReader::list_states() {
    constexpr size_t kMostStates = 1 << 16;
    constexpr size_t kNextState = 8;
    constexpr size_t kStatus = 32;
    constexpr uint64_t kIsTheThreadsOwn = 1 << 3;
    const auto follow = [&](uint64_t from, size_t word) {
        return memory_.word(from + memory_.word(runtime_ + 8 * word));
    };
    states_.emplace();
    size_t steps = 0;
    for (uint64_t interpreter = follow(runtime_, 5); interpreter != 0 && ++steps < kMostStates;
         interpreter = follow(interpreter, 8)) {
        for (uint64_t state = follow(interpreter, 9); state != 0 && ++steps < kMostStates;
             state = memory_.word(state + kNextState)) {
            if ((memory_.word(state + kStatus) & kIsTheThreadsOwn) != 0)
                states_->try_emplace(memory_.word(state + layout_.thread_id), state);
        }
    }
}

// Until 3.14 the interpreter keeps it under a pthread key, and glibc the first 32 of those in the thread's
// descriptor.
uint64_t PythonReader::find_state(uint64_t handle) {
    constexpr size_t kDescriptor = 2304;
    if (code_type_ == 0 || handle == 0) return 0;
    if (version_ >= 15) {
        if (!states_) list_states();
        const auto found = states_->find(handle);
        return found != states_->end() ? found->second : 0;
    }
    for (const uint64_t word : memory_.words(handle, kDescriptor / 8)) {
        const bool is_nearby = word + kDescriptor - handle < 2 * kDescriptor;
        if (word > 4096 && word % 8 == 0 && !is_nearby && memory_.word(word + layout_.thread_id) == handle)
            return word;
    }
    return 0;
}

std::string PythonReader::text_at(uint64_t address) const {
    // Two bits of interning, three of bytes per character, and one each for compact and ASCII.
    const auto state = uint8_t(member(address, kStringState) >> (variant_.string_shift & 63));
    const size_t width = state >> 2 & 7;
    if ((state & 0x20) == 0 || width == 0 || width > 4) return "";
    const std::string data =
        memory_.bytes(address + ((state & 0x40) != 0 ? layout_.ascii_text : layout_.wide_text),
                      std::min<uint64_t>(member(address, kLength), 1024) * width);
    std::string text;
    for (size_t at = 0; at + width <= data.size(); at += width) {
        uint32_t point = 0;
        std::memcpy(&point, &data[at], width);
        append_utf8(text, point);
    }
    return text;
}

const PythonReader::Code* PythonReader::code_at(uint64_t address) {
    if (member(address, kType) != code_type_) return nullptr;
    const auto [entry, is_new] = codes_.try_emplace(address);
    if (!is_new) return &entry->second;
    const auto number = [&](size_t offset) { return memory_.read<int32_t>(address + offset).value_or(0); };
    const uint64_t lines = memory_.word(address + layout_.code_lines);
    entry->second = {
        text_at(memory_.word(address + layout_.code_name)),
        text_at(memory_.word(address + layout_.code_file)),
        number(layout_.code_first_line),
        memory_.bytes(place_of(lines, kBytesData), std::min<uint64_t>(member(lines, kLength), 1 << 20)),
        std::min<uint64_t>(
            uint64_t(uint32_t(number(layout_.code_locals))) + uint32_t(number(layout_.code_stack_size)),
            kMostSlots),
        layout_.code_instructions == 0 ? 0 : layout_.code_instructions + 2 * member(address, kLength),
        std::min<uint64_t>(uint32_t(number(layout_.code_locals)), kMostSlots)};
    return &entry->second;
}

Frame PythonReader::place_in(const Code& code, int64_t offset) const {
    Frame frame{code.name, code.file, format::python_line(version_, code.lines, code.first_line, offset), ""};
    frame.is_python = true;
    own_code_.mark(frame);
    return frame;
}

uint64_t PythonReader::instructions_of(uint64_t frame, uint64_t code) const {
    const uint64_t copy =
        variant_.code_copies != 0 ? memory_.read<uint32_t>(frame + variant_.frame_copy).value_or(0) : 0;
    return copy != 0 ? memory_.word(memory_.word(code + variant_.code_copies) + 8 * (1 + copy))
                     : code + layout_.code_instructions;
}

std::optional<PythonFrame> PythonReader::frame_at(uint64_t frame) {
    const uint64_t address = memory_.word(frame + layout_.frame_code) & ~kReferenceTags;
    const Code* code = code_at(address);
    if (code == nullptr) return std::nullopt;
    const uint64_t position = memory_.word(frame + layout_.frame_position);
    const bool has_index = layout_.code_instructions == 0;
    const int64_t offset = has_index ? int64_t(int32_t(position)) * layout_.index_scale
                                     : int64_t(position - instructions_of(frame, address));
    const bool is_entry =
        has_index || (layout_.frame_is_entry != 0 &&
                      memory_.read<uint8_t>(frame + layout_.frame_is_entry).value_or(0) != 0);
    return PythonFrame{place_in(*code, offset),
                       is_entry,
                       frame + layout_.frame_locals,
                       code->slots,
                       memory_.word(frame + layout_.frame_globals),
                       offset,
                       address,
                       address + code->bytes,
                       code->variables};
}

std::vector<PythonFrame> PythonReader::frames(uint64_t state) {
    constexpr uint8_t kOwnedByEvaluator = 3;
    std::vector<PythonFrame> found;
    uint64_t frame = state != 0 ? memory_.word(state + layout_.thread_frame) : 0;
    if (layout_.indirect_frame >= 0 && frame != 0) frame = memory_.word(frame + layout_.indirect_frame);
    for (size_t steps = 0; frame != 0 && steps < kMostFrames;
         ++steps, frame = memory_.word(frame + layout_.frame_previous)) {
        if (layout_.frame_owner != 0 &&
            memory_.read<uint8_t>(frame + layout_.frame_owner).value_or(0) >= kOwnedByEvaluator) {
            if (!found.empty()) found.back().is_entry = true;
            continue;
        }
        std::optional<PythonFrame> next = frame_at(frame);
        if (!next) break;
        found.push_back(std::move(*next));
    }
    return found;
}

// Before 3.11 a frame is an object of its own.
std::optional<PythonFrame> PythonReader::frame_of_coroutine(uint64_t coroutine) {
    const uint64_t address =
        version_ < 11 ? member(coroutine, 16) : place_of(coroutine, version_ == 11 ? 80 : 72);
    std::optional<PythonFrame> frame = frame_at(address);
    if (!frame) return std::nullopt;
    const auto count = [&](size_t offset) {
        return uint64_t{memory_.read<uint32_t>(address + offset).value_or(0)};
    };
    const uint64_t top = version_ == 9    ? memory_.word(address + 72)
                         : version_ == 10 ? memory_.word(address + 64) + 8 * count(80)
                         : version_ < 14  ? frame->locals + 8 * count(64)
                                          : memory_.word(address + 64);
    frame->slots = std::min<uint64_t>((top - frame->locals) / 8, kMostSlots);
    return frame;
}

// The state points to it four words before the thread's id. Until 3.10 its type comes first.
uint64_t PythonReader::handled_exception(uint64_t state) const {
    return memory_.word(memory_.word(state + layout_.thread_id - 32) + (version_ >= 11 ? 0 : 8));
}

Stack PythonReader::traceback_of(uint64_t exception) {
    constexpr size_t kNext = 16;
    constexpr size_t kFrame = 24;
    constexpr size_t kPosition = 32;
    constexpr size_t kInnerFrame = 24;
    Stack stack;
    uint64_t entry = member(exception, version_ >= 11 ? 40 : 32);
    for (; entry != 0 && stack.frames.size() < kMostFrames; entry = member(entry, kNext)) {
        uint64_t frame = member(entry, kFrame);
        if (version_ >= 11) frame = member(frame, kInnerFrame);
        const Code* code = code_at(memory_.word(frame + layout_.frame_code) & ~kReferenceTags);
        if (code == nullptr) break;
        stack.frames.push_back(place_in(*code, int32_t(member(entry, kPosition))));
    }
    std::ranges::reverse(stack.frames);
    return stack;
}

uint64_t PythonReader::variable(const PythonFrame& frame, std::string_view name) const {
    const uint64_t names = memory_.word(frame.code + (version_ >= 11 ? layout_.code_file - 16 : 72));
    const std::vector<uint64_t> items = items_of_tuple(names, kMostSlots);
    const auto found = std::ranges::find_if(items, [&](uint64_t item) { return text_at(item) == name; });
    return found != items.end() ? memory_.word(frame.locals + 8 * (found - items.begin())) & ~kReferenceTags
                                : 0;
}

uint64_t PythonReader::look_up(uint64_t dictionary, std::string_view name) const {
    const auto [address, count] = entries_of(dictionary);
    const std::vector<uint64_t> words = memory_.words(address, count);
    const size_t step = version_ >= 11 ? 2 : 3;
    for (size_t key = step - 2; key + 1 < words.size(); key += step) {
        if (text_at(words[key]) == name) return words[key + 1];
    }
    return 0;
}

std::pair<uint64_t, size_t> PythonReader::entries_of(uint64_t dictionary) const {
    constexpr size_t kKeys = 32;
    constexpr uint64_t kMostEntries = 512;
    const uint64_t keys = member(dictionary, kKeys);
    const uint64_t size = memory_.word(keys + 8);
    // They follow an index of varying width, and have a hash each unless all keys are strings.
    if (version_ >= 11)
        return {keys + 32 + (uint64_t{1} << (size >> 8 & 31)),
                2 * std::min(memory_.word(keys + 24), kMostEntries)};
    return {keys + 40 + size * (size <= 128 ? 1 : 2), 3 * std::min(memory_.word(keys + 32), kMostEntries)};
}

std::vector<uint64_t> PythonReader::items_of_tuple(uint64_t tuple, uint64_t most) const {
    return memory_.words(tuple + member(member(tuple, kType), kTypeSize),
                         std::min(member(tuple, kLength), most));
}

symbols::Path path_of(const std::vector<PythonFrame>& frames) {
    symbols::Path path;
    for (const PythonFrame& frame : frames) path.steps.push_back({{frame.frame}, frame.is_entry, false});
    return path;
}

}  // namespace gputrace::monitor
