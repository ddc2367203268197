#include "interposers/python/names.h"

#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"
#include "shim/file/mapped_table.h"
#include "shim/format/python_files.h"
#include "shim/stacks/crowding.h"

namespace gputrace::interposers::python {
namespace {

using format::TextId;

struct Name {
    uint64_t hash;
    TextId text;
};

// Text is never given back, and a program can generate code for ever. So the names of that give way first,
// and the end is left to the messages of exceptions, and to modules.
struct Share {
    uint32_t until;  // this many units of text
    std::string_view stand_in;
};
constexpr Share kOfGeneratedCode{shim::kMostTextUnits / 4, format::kUnnamedGenerated};
constexpr Share kOfFiles{shim::kMostTextUnits / 8 * 7, format::kUnnamedOfAnyFile};
constexpr Share kOfFailures{shim::kMostTextUnits / 16 * 15, format::kUnnamedOfAnyFile};

constinit shim::Pool<Name, shim::kMostTextUnits> names{};
constinit shim::HashIndex name_index{};

// As <string> and <eval_with_key>.17 are.
bool is_generated(std::string_view text) {
    return text.find("\n<") != std::string_view::npos && text.find("\n<frozen ") == std::string_view::npos;
}

// Code that is compiled again and again has its name stored once.
TextId intern(std::string_view text, bool may_add) {
    const uint64_t hash = shim::hash_of_text(text);
    const auto matches = [&](uint32_t index) { return names[index].hash == hash; };
    if (const uint32_t known = name_index.find(hash, matches)) return names[known].text;
    const TextId id = may_add ? shim::store_text(text) : TextId::none;
    if (const uint32_t index = id != TextId::none ? names.add() : 0) {
        names[index] = {hash, id};
        name_index.insert(hash, index, matches);
    }
    return id;
}

}  // namespace

StoredName store_name(std::string_view text) {
    const Share& share = shim::Unrationed::is_in_force() ? kOfFailures
                         : is_generated(text)            ? kOfGeneratedCode
                                                         : kOfFiles;
    const bool has_room = shim::last_record(format::Table::text) < share.until;
    if (const TextId id = intern(text, has_room); id != TextId::none) return {id, false};
    shim::count_loss(has_room ? format::Loss::stacks : format::Loss::python_names);
    return {has_room ? TextId::none : intern(share.stand_in, true), true};
}

}  // namespace gputrace::interposers::python
