#include "shim/stacks/stack_tree.h"

#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"
#include "shim/file/mapped_table.h"
#include "shim/stacks/crowding.h"

namespace gputrace::shim {
namespace {

constexpr uint32_t kMostCodes = 1 << 20;
constexpr uint32_t kFewCodes = 512;
// Code in no module has neither a name nor a way to its caller, and a JIT compiler makes it without end.
constexpr uint32_t kMostWithGenerated = kMostCodes / 4;
// The rest is for the stacks of a crash and of uncaught exceptions.
constexpr uint32_t kMostRoutineCodes = kMostCodes - 10'000;

struct Node {
    // Most nodes have one callee, which then needs no entry in the index. acquire and release: publishes it.
    std::atomic<uint32_t> first_callee;
    uint32_t caller : 24;
    uint32_t kind : 8;  // by byte_of
    uint64_t key;       // a CodeId, or the offset
};
static_assert(sizeof(Node) == 16 && kMostNodes <= 1 << 24);

// Tells apart the kinds that a node can have: none for native code, and Python's pseudo-modules.
constexpr uint8_t byte_of(format::ModuleId kind) { return uint8_t(kind); }

// The last at the first fork. Relaxed: a stale one only costs a search, or a second record.
constinit std::atomic<uint32_t> last_early_code{kMostCodes};
constinit std::atomic<uint32_t> last_early_node{UINT32_MAX};

bool has_forked() { return last_early_node.load(std::memory_order_relaxed) != UINT32_MAX; }

// After a fork, each entry made in a large index would copy a page of it. So it is then left as it is, and a
// small one takes over. Two threads that add one key just then can both succeed, which only wastes a record.
class IndexAcrossForks {
public:
    uint32_t find(uint64_t hash, auto matches, bool may_be_early = true) const {
        const uint32_t later = later_.find(hash, matches);
        return later != 0 || !may_be_early ? later : earlier_.find(hash, matches);
    }
    uint32_t insert(uint64_t hash, uint32_t index, auto matches) {
        return (has_forked() ? later_ : earlier_).insert(hash, index, matches);
    }
    void erase_one(uint64_t hash, auto matches) {
        HashIndex& index = has_forked() ? later_ : earlier_;
        if (const uint32_t found = index.find(hash, matches)) index.erase(hash, found);
    }

private:
    HashIndex earlier_;
    HashIndex later_;
};

constinit Pool<Code, kMostCodes> codes{};
constinit IndexAcrossForks code_index{};
// In front of the index: a walk looks up every frame, and the same few thousand recur.
constinit std::atomic<const Code*> recent_codes[16384]{};

// A framework's nodes are in huge pages, which a fork copies far faster.
class Nodes {
public:
    Node& operator[](uint32_t index) const { return index < kFew ? few_[index] : many_[index - kFew]; }
    Node* ensure(uint32_t index) { return index < kFew ? few_.ensure(index) : many_.ensure(index - kFew); }

private:
    static constexpr uint32_t kFew = 1 << 15;
    Pool<Node, kFew> few_;
    Pool<Node, kMostNodes, arch::kHugePageSize> many_;
};

// By StackId. A private copy, since a forked child has no mapping of its parent's file.
constinit Nodes nodes{};
constinit IndexAcrossForks node_index{};

bool is_current(const Code& code, uintptr_t pc) {
    return code.pc == pc && (code.module == nullptr || code.module->loaded.load(std::memory_order_relaxed));
}

bool has_room_for_code_in(const Module* module) {
    if (Unrationed::is_in_force()) return true;
    if (module != nullptr) return codes.count() < kMostRoutineCodes;
    // It may be in a module that was turned away, and another may come to lie there.
    return codes.count() < kMostWithGenerated && !are_modules_rationed();
}

const Code* find_or_learn(uintptr_t pc, uint64_t hash) {
    const auto matches = [&](uint32_t index) { return is_current(codes[index], pc); };
    if (const uint32_t known = code_index.find(hash, matches)) return &codes[known];

    // The module may be one that was unloaded and is back, with the rules that it had.
    const Module* module = module_at(pc);
    if (const uint32_t known = code_index.find(hash, matches)) return &codes[known];
    const uint32_t index = has_room_for_code_in(module) ? codes.add() : 0;
    if (index == 0) {
        count_loss(format::Loss::callers);
        return nullptr;
    }
    const FrameRule rule =
        module == nullptr ? FrameRule{} : read_frame_rule(module, module->eh_frame_header, pc);
    codes[index] = {pc, module, rule, CodeId(index)};
    // Module after module can be loaded at one address, and entries with one hash spill into every level.
    constexpr unsigned kMostStale = 4;
    unsigned stale = 0;
    code_index.erase_one(
        hash, [&](uint32_t i) { return codes[i].pc == pc && !matches(i) && ++stale == kMostStale; });
    const uint32_t winner = code_index.insert(hash, index, matches);
    return &codes[winner == 0 ? index : winner];
}

void describe(CodeId id, format::StackNode& node) {
    if (id == CodeId::cut_short) {
        commit(node.module, format::kCutShort);
        return;
    }
    const Code& code = codes[uint32_t(id)];
    const format::ModuleId module = code.module == nullptr ? format::kNoModule : code.module->id;
    node.offset = module == format::kNoModule ? code.pc : code.pc - code.module->bias;
    if (code.module != nullptr && code.module->is_evaluator(code.pc)) node.offset |= format::kEvaluatorBit;
    commit(node.module, module);
}

// Its index, or 0.
uint32_t add_node(format::StackId caller, format::ModuleId kind, uint64_t offset) {
    const auto stored = append_record<format::StackNode>(format::Table::stacks, kMostNodes);
    Node* node = stored ? nodes.ensure(stored.index) : nullptr;
    if (node == nullptr) return 0;
    node->caller = uint32_t(caller);
    node->kind = byte_of(kind);
    node->key = offset;
    stored->caller = caller;
    stored->offset = offset;
    kind == format::ModuleId::none ? describe(CodeId(offset), *stored.record) : commit(stored->module, kind);
    return stored.index;
}

}  // namespace

const Code* code_at(uintptr_t pc) {
    const uint64_t hash = hash_of(pc);
    std::atomic<const Code*>& recent = recent_codes[hash % std::size(recent_codes)];
    // acquire: pairs with the store below.
    const Code* code = recent.load(std::memory_order_acquire);
    if (code != nullptr && is_current(*code, pc)) return code;
    code = find_or_learn(pc, hash);
    // The first few that come after a fork are quickly found without this, and each would cost a copy of a
    // page.
    if (code != nullptr && uint32_t(code->id) - last_early_code.load(std::memory_order_relaxed) > kFewCodes)
        recent.store(code, std::memory_order_release);
    return code;
}

format::StackId extend_stack(format::StackId caller, CodeId code, Growth growth) {
    return extend_stack(caller, format::ModuleId::none, uint64_t(code), growth);
}

format::StackId extend_stack(format::StackId caller, format::ModuleId kind, uint64_t offset, Growth growth) {
    const auto matches = [&](uint32_t i) {
        return nodes[i].key == offset && nodes[i].caller == uint32_t(caller) &&
               nodes[i].kind == byte_of(kind);
    };
    uint32_t first = caller != format::StackId::none
                         ? nodes[uint32_t(caller)].first_callee.load(std::memory_order_acquire)
                         : 0;
    if (first != 0 && matches(first)) return format::StackId(first);

    const uint32_t last_early = last_early_node.load(std::memory_order_relaxed);
    // Like the large index, the nodes from before a fork are left as they are.
    const bool is_first = first == 0 && caller != format::StackId::none &&
                          (last_early == UINT32_MAX || uint32_t(caller) > last_early);
    const uint64_t hash = hash_of(uint64_t(kind) << 32 | uint64_t(caller), offset);
    const uint32_t latest_part =
        std::max(uint32_t(caller), kind == format::kWithPython ? uint32_t(offset) : 0);
    if (const uint32_t known = is_first ? 0 : node_index.find(hash, matches, latest_part <= last_early))
        return format::StackId(known);

    const uint32_t added = growth == Growth::allowed ? add_node(caller, kind, offset) : 0;
    if (added == 0) return format::StackId::none;
    if (is_first) {
        if (nodes[uint32_t(caller)].first_callee.compare_exchange_strong(first, added))
            return format::StackId(added);
        if (matches(first)) return format::StackId(first);
    }
    return format::StackId(node_index.insert(hash, added, matches));
}

const Module* module_in(format::StackId stack, unsigned levels_up) {
    if (stack != format::StackId::none && nodes[uint32_t(stack)].kind == byte_of(format::kWithPython))
        ++levels_up;
    for (; stack != format::StackId::none && levels_up != 0; --levels_up)
        stack = format::StackId(nodes[uint32_t(stack)].caller);
    if (stack == format::StackId::none) return nullptr;
    const Node& node = nodes[uint32_t(stack)];
    const bool is_code =
        node.kind == byte_of(format::ModuleId::none) && CodeId(node.key) != CodeId::cut_short;
    return is_code ? codes[uint32_t(node.key)].module : nullptr;
}

bool ends_in_interpreter(format::StackId stack) {
    const Module* module = module_in(stack, 0);
    return module != nullptr && module->is_interpreter;
}

void prepare_stacks_for_fork() {
    if (has_forked()) return;
    last_early_code.store(codes.count(), std::memory_order_relaxed);
    last_early_node.store(last_record(format::Table::stacks), std::memory_order_relaxed);
}

}  // namespace gputrace::shim
