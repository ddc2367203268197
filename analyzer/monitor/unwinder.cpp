#include "analyzer/monitor/unwinder.h"

#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>

#include "shim/system/arch.h"

namespace gputrace::monitor {
namespace {

constexpr size_t kLongest = 1024;

// Not dwfl_linux_proc_find_elf, which stops the process to read its vdso. Ours is the same.
int find_elf(Dwfl_Module* module, void** /*data*/, const char* name, Dwarf_Addr begin, char** file_name,
             Elf** elf) {
    if (name[0] == '/') {
        *file_name = strdup(name);
        return open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    Dwarf_Addr end = 0;
    dwfl_module_info(module, nullptr, nullptr, &end, nullptr, nullptr, nullptr, nullptr);
    static std::string vdso(reinterpret_cast<const char*>(getauxval(AT_SYSINFO_EHDR)), end - begin);
    *elf = elf_memory(vdso.data(), vdso.size());
    return -1;
}

int find_no_debug_info(Dwfl_Module* /*module*/, void** /*data*/, const char* /*name*/, Dwarf_Addr /*begin*/,
                       const char* /*file*/, const char* /*link*/, GElf_Word /*crc*/, char** /*found*/) {
    return -1;
}

constexpr Dwfl_Callbacks kCallbacks{find_elf, find_no_debug_info, nullptr, nullptr};

// A module is the mappings of one file that has code, and the zeroed memory that follows them.
void report_modules(Dwfl* session, const std::vector<Region>& regions) {
    for (auto first = regions.begin(); first != regions.end();) {
        auto last = std::find_if(first, regions.end(),
                                 [&](const Region& region) { return region.path != first->path; });
        const bool has_code =
            std::any_of(first, last, [](const Region& region) { return region.is_executable; });
        if (has_code && ((first->path.starts_with('/') && !first->is_device()) || first->path == "[vdso]")) {
            const bool has_zeros = last != regions.end() && last->begin == last[-1].end && last->path.empty();
            dwfl_report_module(session, first->path.c_str(), first->begin,
                               has_zeros ? last->end : last[-1].end);
        }
        first = last;
    }
    dwfl_report_end(session, nullptr, nullptr);
}

// libdw ends a walk as quietly at a frame that needs an unknown register as at one that has no caller.
bool is_outermost(Dwfl* session, uint64_t address) {
    Dwfl_Module* module = dwfl_addrmodule(session, address);
    Dwarf_Addr bias = 0;
    Dwarf_CFI* rules = module != nullptr ? dwfl_module_eh_cfi(module, &bias) : nullptr;
    Dwarf_Frame* found = nullptr;
    if (rules == nullptr || dwarf_cfi_addrframe(rules, address - bias, &found) != 0) return false;
    const std::unique_ptr<Dwarf_Frame, void (*)(void*)> frame(found, std::free);
    Dwarf_Op room[3];
    Dwarf_Op* operations = nullptr;
    size_t count = 0;
    const int return_address = dwarf_frame_info(found, nullptr, nullptr, nullptr);
    return dwarf_frame_register(found, return_address, room, &operations, &count) == 0 && count == 0 &&
           operations == room;
}

}  // namespace

struct Unwinder::Attempt {
    const Moment& moment;
    std::optional<uint64_t> frame_pointer;
    Walk walk;
    uint64_t highest_read = 0;  // the last return address's place
};

Unwinder::Unwinder(const Remote& memory, int32_t pid, SymbolCache& symbols)
    : memory_(memory), pid_(pid), symbols_(symbols), session_(dwfl_begin(&kCallbacks), dwfl_end) {
    static constexpr Dwfl_Thread_Callbacks kThreads{
        [](Dwfl*, void*, void**) -> pid_t { return 0; },
        [](Dwfl*, pid_t, void* self, void** thread) {
            *thread = self;
            return true;
        },
        [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* data) {
            const auto& self = *static_cast<Unwinder*>(data);
            Attempt& current = *self.current_;
            const uint64_t index = (address - current.moment.stack_pointer) / 8;
            const std::optional<uint64_t> found = address % 8 == 0 && index < current.moment.stack.size()
                                                      ? current.moment.stack[index]
                                                      : self.memory_.read<uint64_t>(address);
            if (found) current.highest_read = std::max(current.highest_read, address);
            *word = found.value_or(0);
            return found.has_value();
        },
        [](Dwfl_Thread* thread, void* data) {
            const Attempt& current = *static_cast<Unwinder*>(data)->current_;
            const Moment& moment = current.moment;
            dwfl_thread_state_register_pc(thread, moment.program_counter);
            if (!moment.registers.empty())
                return dwfl_thread_state_registers(thread, 0, moment.registers.size(),
                                                   moment.registers.data());
            if (current.frame_pointer)
                dwfl_thread_state_registers(thread, shim::arch::kFramePointer, 1, &*current.frame_pointer);
            return dwfl_thread_state_registers(thread, shim::arch::kStackPointer, 1, &moment.stack_pointer);
        },
        nullptr,
        nullptr};
    report_modules(session_.get(), memory.regions());
    dwfl_attach_state(session_.get(), nullptr, pid, &kThreads, this);
}

Unwinder::~Unwinder() = default;

Unwinder::Attempt Unwinder::attempt(const Moment& moment, std::optional<uint64_t> frame_pointer) {
    Attempt made{moment, frame_pointer, {}, moment.stack_pointer - 8};
    current_ = &made;
    const auto add_frame = [](Dwfl_Frame* frame, void* data) -> int {
        auto& self = *static_cast<Unwinder*>(data);
        Dwarf_Addr address = 0;
        bool is_exact = false;
        if (!dwfl_frame_pc(frame, &address, &is_exact)) return DWARF_CB_ABORT;
        const Region* region = self.memory_.region_of(address);
        if (region == nullptr || !region->is_executable) return DWARF_CB_ABORT;
        std::vector<uint64_t>& addresses = self.current_->walk.addresses;
        addresses.push_back(is_exact ? address : address - 1);
        return addresses.size() < kLongest ? DWARF_CB_OK : DWARF_CB_ABORT;
    };
    dwfl_getthread_frames(session_.get(), pid_, add_frame, this);
    made.walk.is_cut_short =
        made.walk.addresses.empty() || !is_outermost(session_.get(), made.walk.addresses.back());
    current_ = nullptr;
    return made;
}

Walk Unwinder::walk(const Moment& moment) {
    const Attempt plain = attempt(moment, std::nullopt);
    if (!plain.walk.is_cut_short || !moment.registers.empty() || plain.walk.addresses.empty())
        return plain.walk;
    for (const uint64_t guess :
         guess_frame_pointers(memory_, plain.walk.addresses.back(), plain.highest_read + 8)) {
        Walk guessed = attempt(moment, guess).walk;
        if (!guessed.is_cut_short) return guessed;
    }
    return plain.walk;
}

Unwinder::Place Unwinder::place_of(uint64_t address) {
    Dwfl_Module* module = dwfl_addrmodule(session_.get(), address);
    GElf_Addr bias = 0;
    if (module == nullptr || dwfl_module_getelf(module, &bias) == nullptr) return {nullptr, address};
    Dwarf_Addr end = 0;
    const std::string path =
        dwfl_module_info(module, nullptr, nullptr, &end, nullptr, nullptr, nullptr, nullptr);
    if (address >= end) return {nullptr, address};
    const unsigned char* build_id = nullptr;
    GElf_Addr ignored = 0;
    const size_t length = std::clamp(dwfl_module_build_id(module, &build_id, &ignored), 0, 32);
    return {&symbols_.try_emplace(path, path, std::span(build_id, length)).first->second, address - bias};
}

symbols::Path Unwinder::name(const Walk& walk, uint64_t interpreter) {
    const Dwfl_Module* python = interpreter != 0 ? dwfl_addrmodule(session_.get(), interpreter) : nullptr;
    symbols::Path path{{}, walk.is_cut_short};
    for (const uint64_t address : walk.addresses) {
        if (memory_.region_of(address) != nullptr && memory_.region_of(address)->is_ours()) continue;
        const Place place = place_of(address);
        symbols::Step& step = path.steps.emplace_back();
        step.frames = place.symbols != nullptr ? place.symbols->frames_at(place.offset)
                                               : std::vector{Frame{"", "", 0, "", address}};
        // libc does not export this name.
        if (step.frames.back().function.empty() && is_signal_return(memory_, address))
            step.frames.back().function = "__restore_rt";
        if (python == nullptr || dwfl_addrmodule(session_.get(), address) != python) continue;
        step.is_boundary = step.frames.back().function.starts_with("_PyEval_EvalFrameDefault");
        step.is_interpreter = step.is_boundary || symbols::is_interpreter_s_own(step.frames.back());
    }
    return path;
}

std::optional<std::string> Unwinder::variable_at(uint64_t address) {
    const Place place = place_of(address);
    return place.symbols != nullptr ? place.symbols->variable_at(place.offset) : std::nullopt;
}

}  // namespace gputrace::monitor
