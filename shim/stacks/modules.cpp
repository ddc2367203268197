#include "shim/stacks/modules.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"
#include "shim/faults/headroom.h"
#include "shim/faults/throws.h"
#include "shim/file/mapped_table.h"
#include "shim/stacks/crowding.h"
#include "shim/system/address_map.h"
#include "shim/system/kernel.h"
#include "shim/system/loaded_file.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {
namespace {

constexpr uint32_t kMostModules = 16384;
// A job that compiles plugins as it goes leaves room for the libraries that it has yet to load.
constexpr uint32_t kMostWithGenerated = kMostModules / 4 * 3;
// The rest is for the stacks of a crash and of uncaught exceptions.
constexpr uint32_t kMostRoutineModules = kMostModules - 128;

constinit Pool<Module, kMostModules> modules{};

// Sets `mapping.file_start` and `mapping.path`. The loader answers in nanoseconds and with no
// descriptor, but only from glibc 2.35, and it does not know absolute paths for all modules.
bool locate_module(uintptr_t pc, Mapping& mapping) {
    const FindObject find_object = object_finder();
    FoundObject found{};
    if (find_object != nullptr && find_object(pc, &found) != 0) return false;
    if (found.object != nullptr && found.object->l_name[0] == '/' && is_elf_header(found.begin)) {
        mapping.file_start = found.begin;
        mapping.path << found.object->l_name;
        return true;
    }
    bool is_mapped = false;
    with_spare_descriptors([&] { is_mapped = find_mapping(pc, mapping); });
    return is_mapped && is_elf_header(mapping.file_start);
}

void read_build_id(const ElfW(Phdr) & segment, format::ModuleRecord& record, uintptr_t& witness) {
    const std::span<const char> id = build_id_in(segment, record.bias);
    if (id.empty()) return;
    record.build_id_size = uint8_t(std::min(id.size(), sizeof record.build_id));
    std::memcpy(record.build_id, id.data(), record.build_id_size);
    if (id.size() >= sizeof FileWitness::words) witness = reinterpret_cast<uintptr_t>(id.data());
}

// Fills in `record` from the program headers, and returns .eh_frame_hdr.
const uint8_t* read_segments(uintptr_t start, format::ModuleRecord& record, uintptr_t& witness) {
    const std::span<const ElfW(Phdr)> segments = segments_at(start);
    const auto first = std::ranges::find(segments, ElfW(Word){PT_LOAD}, &ElfW(Phdr)::p_type);
    if (first == segments.end() || first->p_offset >= arch::kPageSize) return nullptr;
    record.begin = start;
    record.bias = start - (first->p_vaddr - first->p_offset);
    const uint8_t* eh_frame_header = nullptr;
    for (const ElfW(Phdr) & segment : segments) {
        const uintptr_t address = record.bias + segment.p_vaddr;
        if (segment.p_type == PT_LOAD) record.end = std::max(record.end, address + segment.p_memsz);
        read_build_id(segment, record, witness);
        if (segment.p_type == PT_GNU_EH_FRAME) eh_frame_header = reinterpret_cast<const uint8_t*>(address);
        if (segment.p_type == PT_DYNAMIC)
            record.is_recorder = address == reinterpret_cast<uintptr_t>(_DYNAMIC) ? 1 : 0;
    }
    return eh_frame_header;
}

uint64_t fingerprint_of(const format::ModuleRecord& record, std::string_view path) {
    uint64_t hash = hash_of_text(path, hash_of(record.begin, record.end));
    for (const uint8_t byte : record.build_id) hash = hash_of(hash, byte);
    return hash | 1;
}

format::ModuleId store_module(const format::ModuleRecord& record, std::string_view path) {
    const format::TextId text = store_text(path);
    const auto stored = append_record<format::ModuleRecord>(format::Table::modules, kMostModules);
    if (!stored || text == format::TextId::none) return format::kNoModule;
    *stored.record = record;
    commit(stored->path, text);
    return format::ModuleId(stored.index);
}

std::string_view file_name(std::string_view path) {
    std::string_view name;
    while (!path.empty()) name = take_field(path, '/');
    return name;
}

bool is_older_than_process(const char* path) {
    struct stat status {};
    return kernel::call(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0 &&
           uint64_t(status.st_mtim.tv_sec) < file_header().start_realtime_ns / 1'000'000'000;
}

bool has_room_for(const Mapping& mapping) {
    if (!are_modules_rationed() || Unrationed::is_in_force()) return true;
    return modules.count() < kMostRoutineModules && is_older_than_process(mapping.path.c_str());
}

const Module* add_module(uintptr_t pc) {
    const kernel::Scratch<Mapping> mapping;
    if (!mapping || !locate_module(pc, *mapping)) return nullptr;
    format::ModuleRecord record{};
    uintptr_t witness = mapping->file_start + offsetof(ElfW(Ehdr), e_shoff);
    const uint8_t* eh_frame_header = read_segments(mapping->file_start, record, witness);
    if (pc < record.begin || pc >= record.end) return nullptr;

    // A plugin that is loaded again and again keeps its rules and stacks. Without a build id, it may
    // have been rebuilt meanwhile.
    const uint64_t fingerprint = fingerprint_of(record, mapping->path.view());
    Module* module = nullptr;
    modules.for_each([&](Module& other) {
        // acquire: pairs with the store below.
        if (record.build_id_size != 0 && other.fingerprint.load(std::memory_order_acquire) == fingerprint)
            module = &other;
    });
    if (module == nullptr) {
        const std::string_view name = file_name(mapping->path.view());
        if (name.starts_with("_greenlet.") || name.starts_with("greenlet.")) has_met_greenlet.store(true);
        const uint32_t index = has_room_for(*mapping) ? modules.add() : 0;
        if (index == 0) {
            count_loss(format::Loss::stacks);
            return nullptr;
        }
        module = &modules[index];
        module->begin = record.begin;
        module->end = record.end;
        module->bias = record.bias;
        module->eh_frame_header = eh_frame_header;
        module->witness = FileWitness::at(witness);
        if (name.starts_with("libstdc++.so")) watch_throws(symbol_of(*module, kExceptionAllocator));
        module->is_simple_queue = name.starts_with("_queue.cpython-");
        module->is_interpreter = recognize_interpreter(*module);
        record.is_python = module->is_interpreter ? 1 : 0;
        module->id = store_module(record, mapping->path.view());
        module->fingerprint.store(fingerprint, std::memory_order_release);
    }
    // release: pairs with the loads in module_at and notice_unloaded_modules.
    module->loaded.store(true, std::memory_order_release);
    return module;
}

// True if it was taken to be loaded, and has gone.
bool notice_if_unloaded(Module& module) {
    if (!module.loaded.load(std::memory_order_acquire)) return false;
    if (module.witness.holds()) return false;
    module.loaded.store(false, std::memory_order_relaxed);
    // release: pairs with StackWalker::walk, which must then see `loaded` as false.
    module_epoch.fetch_add(1, std::memory_order_release);
    return true;
}

// True if the loader's word is enough to show that `module` has the code at `pc`. It spares two system calls.
bool is_plainly_loaded(const Module& module, uintptr_t pc) {
    const FindObject find_object = object_finder();
    FoundObject found{};
    return find_object != nullptr && find_object(pc, &found) == 0 && found.begin == module.begin &&
           module.witness.address + sizeof module.witness.words <= module.begin + arch::kPageSize &&
           std::memcmp(reinterpret_cast<const void*>(module.witness.address), module.witness.words,
                       sizeof module.witness.words) == 0;
}

}  // namespace

const Module* module_at(uintptr_t pc) {
    const Module* found = nullptr;
    modules.for_each([&](Module& module) {
        if (!module.loaded.load(std::memory_order_acquire) || pc < module.begin || pc >= module.end) return;
        // Its tables are about to be read, and not every unloading passes through the dlclose hook.
        if (is_plainly_loaded(module, pc) || !notice_if_unloaded(module)) found = &module;
    });
    return found != nullptr ? found : add_module(pc);
}

bool are_modules_rationed() { return modules.count() >= kMostWithGenerated; }

void* symbol_of(const Module& module, const char* name) {
    const auto* elf = reinterpret_cast<const ElfW(Ehdr)*>(module.begin);
    for (const auto& segment :
         std::span(reinterpret_cast<const ElfW(Phdr)*>(module.begin + elf->e_phoff), elf->e_phnum)) {
        if (segment.p_type == PT_DYNAMIC)
            return symbol_in(module.bias, reinterpret_cast<const void*>(module.bias + segment.p_vaddr), name);
    }
    return nullptr;
}

CodeRange extent_of_library(uintptr_t bias) {
    format::ModuleRecord record{};
    uintptr_t witness = 0;
    if (bias % arch::kPageSize == 0 && is_elf_header(bias)) read_segments(bias, record, witness);
    return {record.begin, record.end};
}

void notice_unloaded_modules(void (*forget)(uintptr_t begin, uintptr_t end)) {
    modules.for_each([&](Module& module) {
        if (notice_if_unloaded(module)) forget(module.begin, module.end);
    });
}

}  // namespace gputrace::shim
