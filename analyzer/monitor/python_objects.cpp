#include "analyzer/monitor/python_objects.h"

#include <algorithm>

namespace gputrace::monitor {
namespace {

// The same from 3.9 to 3.15.
constexpr size_t kTypeName = 24;
constexpr size_t kTypeItemSize = 40;
constexpr size_t kTypeFlags = 168;
constexpr size_t kTypeDict = 264;
constexpr size_t kDictValues = 40;
constexpr uint64_t kHasInlineValues = 1 << 2;
constexpr uint64_t kHasManagedDict = 1 << 4;
constexpr uint64_t kIsCollected = 1 << 14;
constexpr uint64_t kIsDict = 1 << 29;
constexpr uint64_t kIsType = 1U << 31;

constexpr uint64_t kMostWords = 32;

// A free-threaded build's allocator keeps its accounts at the start of each segment, and words that were
// never initialized can point there.
constexpr uint64_t kSegment = 32 << 20;
constexpr uint64_t kSegmentHeader = 64 << 10;

// Code counts its runs, a frame points into that, and the others change with every wait.
constexpr std::string_view kRestless[] = {"code",         "frame",         "Condition",
                                          "_thread.lock", "_thread.RLock", "_multiprocessing.SemLock"};

}  // namespace

PythonObjects::PythonObjects(const Remote& memory, const PythonReader& reader)
    : memory_(memory),
      reader_(reader),
      type_of_types_(reader.member(reader.address_in_interpreter(), kType)) {}

const PythonObjects::Type* PythonObjects::type_of(uint64_t address) {
    const Region* region = memory_.region_of(address);
    if (region == nullptr || !region->is_writable) return nullptr;
    const uint64_t type = reader_.member(address, kType);
    const auto [entry, is_new] = types_.try_emplace(type);
    // The second step is for a metaclass.
    if (is_new && type_of_types_ != 0 &&
        reader_.member(reader_.member(type, kType), kType) == type_of_types_ &&
        (reader_.member(reader_.member(type, kType), kTypeFlags) & kIsType) != 0) {
        const std::string name = memory_.bytes(reader_.member(type, kTypeName), 32);
        entry->second = Type{name.substr(0, name.find('\0')), reader_.member(type, kTypeFlags),
                             reader_.member(type, kTypeSize), reader_.member(type, kTypeItemSize)};
    }
    return entry->second ? &*entry->second : nullptr;
}

bool PythonObjects::is_value(uint64_t address) {
    const Type* type = type_of(address);
    return type != nullptr &&
           (type->name == "int" || type->name == "float" || type->name == "str" || type->name == "bytes");
}

// The sign is the top bit, or from 3.12 an int's tag.
bool PythonObjects::is_negative(uint64_t address) {
    const std::string_view name = type_name(address);
    const uint64_t word = reader_.member(address, kObjectHeader);
    if (name == "int" && reader_.version() >= 12) return (word & 3) == 2;
    return (name == "int" || name == "float") && int64_t(word) < 0;
}

std::string_view PythonObjects::type_name(uint64_t address) {
    const Type* type = type_of(address);
    return type != nullptr ? std::string_view(type->name) : "";
}

uint64_t PythonObjects::size_of(uint64_t address) {
    const Type* type = type_of(address);
    return type != nullptr ? type->size : 0;
}

std::vector<uint64_t> PythonObjects::referents_of(uint64_t address) {
    constexpr uint64_t kMostItems = 1024;
    if (memory_.region_of(address) == nullptr) return {};
    address += address % 2;  // as in buffer_at
    const Type* type = type_of(address);
    const std::string_view name = type_name(address);
    const auto count = [&](size_t offset) { return std::min(reader_.member(address, offset), kMostItems); };
    if (name == "list") return memory_.words(reader_.member(address, 24), count(16));
    if (name == "tuple") return reader_.items_of_tuple(address, kMostItems);
    if (name == "set") return memory_.words(reader_.member(address, 40), 2 * (count(32) + 1));
    if (name == "weakref" || name == "weakref.ReferenceType") return {reader_.member(address, kObjectHeader)};
    // These lead to the whole program.
    if (name == "module" || name == "function" || (type != nullptr && (type->flags & kIsType) != 0))
        return {};
    std::vector<uint64_t> referents;
    for (const Words& words : state_of(address)) {
        if (words.is_followed)
            std::ranges::copy(memory_.words(words.address, words.count), std::back_inserter(referents));
    }
    return referents;
}

bool PythonObjects::has_been_freed(uint64_t address) const {
    // Its owner's count, and the other threads' above two bits of state.
    if (reader_.is_free_threaded())
        return memory_.word(address + 8) >> 32 == 0 && memory_.word(address + 16) >> 2 == 0;
    // A free block begins with a link to the next.
    const uint64_t references = memory_.word(address);
    return references == 0 || (references > UINT32_MAX && memory_.region_of(references) != nullptr);
}

// An instance's attributes, whose number is kept elsewhere; or anything else.
PythonObjects::Words PythonObjects::buffer_at(uint64_t address) {
    constexpr size_t kFewWords = 10;
    const std::vector<uint64_t> words = memory_.words(address, kMostWords);
    size_t count = 1;  // Python 3.12 points one byte short of the attributes
    while (count < words.size() && type_of(words[count]) != nullptr) ++count;
    count = std::max(count, kFewWords);
    // It ends where an object begins. The collector's links lie before that, and lead to every other.
    for (size_t i = 1; i < std::min(count + 2, words.size()); ++i) {
        const bool may_be_count = words[i] != 0 && memory_.region_of(words[i]) == nullptr;
        // A free-threaded build's has no links, and begins with its owner.
        if (reader_.is_free_threaded() && type_of(address + 8 * i) != nullptr)
            return {address, std::min(count, i)};
        if (const Type* next = may_be_count ? type_of(address + 8 * i) : nullptr)
            return {address,
                    std::min(count, (next->flags & kIsCollected) != 0 ? i - std::min<size_t>(i, 2) : i)};
    }
    return {address, count};
}

std::vector<PythonObjects::Words> PythonObjects::state_of_dict(uint64_t address, bool is_followed) const {
    // Its size and version, and the values that are kept apart from its keys.
    std::vector<Words> state{{reader_.place_of(address, kObjectHeader), 2, false},
                             {reader_.place_of(address, kDictValues), 1, is_followed}};
    const auto [entries, count] = reader_.entries_of(address);
    if (count <= 3 * kMostWords) state.push_back({entries, count, is_followed});
    return state;
}

// Its length, its ends and its count of changes, and the first items. The rest of a block is not initialized.
std::vector<PythonObjects::Words> PythonObjects::state_of_deque(uint64_t address) const {
    constexpr uint64_t kPerBlock = 64;
    const uint64_t first = reader_.member(address, 40) % kPerBlock;
    const uint64_t length = std::min(reader_.member(address, kObjectHeader), kMostWords);
    const uint64_t count = std::min(length, kPerBlock - first);
    // A block has a link at either end.
    const uint64_t block = reader_.member(address, 24);
    return {{reader_.place_of(address, kObjectHeader), 6, false},
            {block + 8 * (1 + first), count},
            {memory_.word(block + 8 * (1 + kPerBlock)) + 8, length - count}};
}

// Likewise: what lies beyond its length is left over.
std::vector<PythonObjects::Words> PythonObjects::state_of_list(uint64_t address) const {
    return {{reader_.place_of(address, kObjectHeader), 2, false},
            {reader_.member(address, 24), std::min(reader_.member(address, kObjectHeader), kMostWords)}};
}

PythonObjects::Words PythonObjects::body_of(uint64_t address, const Type& type) const {
    if ((type.flags & kIsType) != 0) return {reader_.place_of(address, kTypeDict), 1};
    const uint64_t header = reader_.header_size();
    uint64_t words = (std::max(type.size, header) - header) / 8;
    // From 3.12 a generator does not say how long its frame is.
    if (type.item_size == 8)
        words += type.name == "generator" ? kMostWords
                                          : std::min(reader_.member(address, kObjectHeader), kMostWords);
    if ((type.flags & kHasInlineValues) != 0)
        words += 1 + memory_.read<uint8_t>(address + type.size).value_or(0);
    return {reader_.place_of(address, kObjectHeader), std::min(words, kMostWords)};
}

std::vector<PythonObjects::Words> PythonObjects::state_of(uint64_t address) {
    const Type* type = type_of(address);
    if (type == nullptr && reader_.is_free_threaded() && address % kSegment < kSegmentHeader) return {};
    if (type == nullptr) return {buffer_at(address)};
    if (has_been_freed(address) || is_value(address) || std::ranges::count(kRestless, type->name) != 0)
        return {};
    if ((type->flags & kIsDict) != 0) return state_of_dict(address, true);
    if (type->name == "collections.deque") return state_of_deque(address);
    if (type->name == "list") return state_of_list(address);
    const Words body = body_of(address, *type);
    std::vector<Words> state{body};
    // Before 3.11 its variables are at the end of a frame of their own.
    if (type->name == "generator" && reader_.version() < 11) {
        const uint64_t frame = reader_.member(address, kObjectHeader);
        if (const Type* inner = type_of(frame))
            state.push_back(
                {frame + inner->size - 8, std::min(reader_.member(frame, kObjectHeader), kMostWords)});
    }
    if ((type->flags & kHasManagedDict) != 0)
        state.push_back(reader_.is_free_threaded() ? Words{address - 8, 1} : Words{address - 32, 2});
    if ((type->flags & kIsType) == 0 && type->name != "module" && type->name != "function") return state;
    // The variables of a module or a class count, but they lead to the whole program.
    for (const uint64_t word : memory_.words(body.address, body.count)) {
        if (const Type* inner = type_of(word); inner != nullptr && (inner->flags & kIsDict) != 0)
            std::ranges::copy(state_of_dict(word, false), std::back_inserter(state));
    }
    return state;
}

std::vector<uint64_t> ObjectSearch::within(int steps, std::vector<uint64_t> roots) {
    constexpr size_t kMostVisits = 8192;
    std::vector<uint64_t> reached;
    for (std::vector<uint64_t> level = std::move(roots); steps >= 0; --steps) {
        std::vector<uint64_t> next;
        for (const uint64_t address : level) {
            if (visited_.size() >= kMostVisits || !visited_.insert(address).second) continue;
            reached.push_back(address);
            if (steps != 0 && objects_.type_name(address) != last_)
                std::ranges::copy(objects_.referents_of(address), std::back_inserter(next));
        }
        level = std::move(next);
    }
    return reached;
}

}  // namespace gputrace::monitor
