#include "interposers/python/interpreter.h"

#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "interposers/python/frames.h"
#include "interposers/python/gil.h"
#include "shim/file/trace_file.h"
#include "shim/monitor.h"
#include "shim/settings.h"
#include "shim/stacks/modules.h"
#include "shim/system/next_symbol.h"

namespace gputrace::interposers::python {
namespace {

class LoadedFile {
public:
    explicit LoadedFile(const shim::Module& module) : bias_(module.bias) {
        const auto* elf = reinterpret_cast<const ElfW(Ehdr)*>(module.begin);
        segments_ = {reinterpret_cast<const ElfW(Phdr)*>(module.begin + elf->e_phoff), elf->e_phnum};
        for (const ElfW(Phdr) & segment : segments_) {
            if (segment.p_type == PT_DYNAMIC)
                dynamic_ = reinterpret_cast<const void*>(bias_ + segment.p_vaddr);
            if (segment.p_type == PT_GNU_RELRO) read_only_ = range_of(segment);
        }
    }

    void* symbol(const char* name) const { return shim::symbol_in(bias_, dynamic_, name); }

    // Visits each run of entries in its writable data that looks like a table of built-in functions.
    // The lock types have no exported name, and asking for them would take an import and the GIL.
    template <class Visit>
    void for_each_method_table(Visit visit) const {
        for (const ElfW(Phdr) & segment : segments_) {
            if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
            const uintptr_t end = bias_ + segment.p_vaddr + segment.p_filesz;
            for (uintptr_t at = (bias_ + segment.p_vaddr + 7) & ~uintptr_t{7}; at + 2 * sizeof(Method) <= end;
                 at += 8) {
                auto* first = reinterpret_cast<Method*>(at);
                size_t count = 0;
                while (at + (count + 2) * sizeof(Method) <= end && is_method(first[count])) ++count;
                if (count == 0 || first[count].name != nullptr || read_only_.contains(at)) continue;
                visit(std::span(first, count));
                at += count * sizeof(Method);
            }
        }
    }

private:
    shim::CodeRange range_of(const ElfW(Phdr) & segment) const {
        return {bias_ + segment.p_vaddr, bias_ + segment.p_vaddr + segment.p_filesz};
    }

    bool is_within(const void* pointer, unsigned permission) const {
        return std::ranges::any_of(segments_, [&](const ElfW(Phdr) & segment) {
            return segment.p_type == PT_LOAD && (segment.p_flags & permission) != 0 &&
                   range_of(segment).contains(reinterpret_cast<uintptr_t>(pointer));
        });
    }

    bool is_method(const Method& method) const {
        return method.flags > 0 && method.flags < 0x400 &&
               api.module.contains(reinterpret_cast<uintptr_t>(method.name)) &&
               is_within(reinterpret_cast<const void*>(method.function), PF_X) &&
               is_within(method.name, PF_R);
    }

    uintptr_t bias_;
    std::span<const ElfW(Phdr)> segments_;
    const void* dynamic_ = nullptr;
    shim::CodeRange read_only_{};
};

unsigned minor_version_of(const LoadedFile& file) {
    if (const auto* version = static_cast<const unsigned long*>(file.symbol("Py_Version")))
        return *version >> 24 == 3 ? *version >> 16 & 0xff : 0;
    return file.symbol("Py_NewRef") != nullptr ? 10 : file.symbol("PyFrame_GetBack") != nullptr ? 9 : 0;
}

// Where some fields are among the words with which the runtime begins from 3.13, and which give its own
// offsets. Their order changes with the minor version.
struct Published {
    size_t current_frame;
    size_t thread_id;
    size_t previous_frame;
    size_t file_name;
};

// Only those that have been tested: a wrong offset would crash the program.
bool choose_free_threaded_variant(const uint64_t* words, Published where) {
    constexpr uint16_t kGrowth = 16;
    if (api.minor_version == 13) api.variant = {kGrowth, 0, 0, 0};
    if (api.minor_version == 14)
        api.variant = {kGrowth, 6, uint16_t(words[where.file_name + 9]),
                       uint16_t(words[where.previous_frame + 6])};
    return api.variant.is_free_threaded();
}

bool read_published_layout(const LoadedFile& file, Published where) {
    const auto* words = static_cast<const uint64_t*>(file.symbol("_PyRuntime"));
    if (words == nullptr || std::memcmp(words, "xdebugpy", 8) != 0) return false;
    if (words[2] != 0 && !choose_free_threaded_variant(words, where)) return false;
    const auto in_object = [](size_t offset) { return uint16_t(offset + api.variant.header_growth); };
    const auto at = [&](size_t index) { return uint16_t(words[index]); };
    const size_t frame_words = where.previous_frame;
    const size_t code_words = where.file_name;
    // A pre-release can have them in another order, and a wrong offset would crash the program.
    if (at(frame_words) != 8 || at(frame_words + 1) != 0 || at(code_words + 1) != at(code_words) + 8)
        return false;
    api.layout = {.thread_id = at(where.thread_id),
                  .thread_frame = at(where.current_frame),
                  .indirect_frame = -1,
                  .frame_previous = at(frame_words),
                  .frame_code = at(frame_words + 1),
                  .frame_position = at(frame_words + 2),
                  .frame_is_entry = 0,
                  .frame_owner = at(frame_words + 4),
                  .code_name = at(code_words + 1),
                  .code_file = at(code_words),
                  .code_instructions = at(code_words + 8),
                  .index_scale = 0,
                  .ascii_text = in_object(40),
                  .wide_text = in_object(56),
                  .code_first_line = at(code_words + 4),
                  .code_lines = at(code_words + 3),
                  .frame_globals = 24,
                  .frame_locals = at(frame_words + 3),
                  .code_stack_size = in_object(64),
                  .code_locals = in_object(72)};
    return true;
}

bool choose_layout(const LoadedFile& file) {
    switch (api.minor_version) {
        case 9:
            api.layout = {176, 24, -1, 24, 32, 104, 0, 0, 112, 104, 0, 1, 48, 72, 40, 120, 48, 360, 32, 28};
            return true;
        case 10:
            api.layout = {176, 24, -1, 24, 32, 96, 0, 0, 112, 104, 0, 2, 48, 72, 40, 120, 48, 352, 32, 28};
            return true;
        case 11:
            api.layout = {152, 56, 8, 48, 32, 56, 68, 0, 120, 112, 184, 0, 48, 72, 72, 136, 8, 72, 68, 76};
            return true;
        case 12:
            api.layout = {136, 56, 0, 8, 0, 56, 0, 70, 120, 112, 192, 0, 40, 56, 68, 136, 24, 72, 64, 72};
            return true;
        case 13: return read_published_layout(file, {23, 24, 29, 35});
        case 14: return read_published_layout(file, {26, 27, 32, 40});
        case 15: return read_published_layout(file, {26, 30, 40, 48});
        default: return false;
    }
}

bool resolve_api(const LoadedFile& file) {
    bool has_all = true;
#define GPUTRACE_RESOLVE(name, ...) \
    has_all = (api.name = reinterpret_cast<decltype(api.name)>(file.symbol(#name))) != nullptr && has_all;
    GPUTRACE_PYTHON_API(GPUTRACE_RESOLVE)
#undef GPUTRACE_RESOLVE
    api.is_finalizing = reinterpret_cast<int (*)()>(
        file.symbol(api.minor_version >= 13 ? "Py_IsFinalizing" : "_Py_IsFinalizing"));
    api.own_state = reinterpret_cast<void* (*)()>(file.symbol("PyGILState_GetThisThreadState"));
    if (!has_all || api.is_finalizing == nullptr || api.own_state == nullptr) return false;
    // A debugging build can have larger object headers, and so something else here.
    const char* type_name = member<const char*>(api.PyCode_Type, kTypeName);
    return api.module.contains(reinterpret_cast<uintptr_t>(type_name)) && std::strcmp(type_name, "code") == 0;
}

void hook_methods(const LoadedFile& file) {
    struct Wanted {
        const char* by_entry;  // that no other table has
        bool (*hook)(std::span<Method>);
        bool is_missing;
    };
    Wanted wanted[] = {{"acquire_lock", hook_locks, true},
                       {"_acquire_restore", hook_recursive_locks, true},
                       {"_set_done", hook_thread_handles, api.minor_version >= 13},
                       {"exc_info", hook_exceptions, true},
                       {"exc_info", hook_exit, true},
                       {"getppid", hook_abrupt_exit, true}};
    file.for_each_method_table([&](std::span<Method> table) {
        for (const Method& method : table) {
            for (Wanted& one : wanted) {
                if (one.is_missing && std::strcmp(method.name, one.by_entry) == 0)
                    one.is_missing = !one.hook(table);
            }
        }
    });
    shim::count_loss(format::Loss::python_hooks, std::ranges::count(wanted, true, &Wanted::is_missing));
}

constinit std::atomic<bool> has_interpreter{};

bool attach(shim::Module& module) {
    const LoadedFile file(module);
    const auto evaluator = reinterpret_cast<uintptr_t>(file.symbol("_PyEval_EvalFrameDefault"));
    if (evaluator == 0 && file.symbol("Py_GetVersion") == nullptr &&
        file.symbol("PyPy_GetVersion") == nullptr)
        return false;
    shim::want_monitor();
    if (shim::settings.skips(shim::Part::python)) return false;
    // Two threads can come upon one module at once.
    if (has_interpreter.exchange(true)) return api.module.begin == module.begin;
    api.module = {module.begin, module.end};
    api.minor_version = minor_version_of(file);
    if (evaluator == 0 || !choose_layout(file) || !resolve_api(file)) {
        api.module = {};
        shim::count_loss(format::Loss::python_layout);
        return false;
    }
    // From 3.15 the state is in a thread-local variable. A library gets at that through the loader, which may
    // call malloc, and a hook may be inside malloc.
    if (api.minor_version >= 15 && !api.module.contains(getauxval(AT_PHDR)))
        api.own_state = []() -> void* { return gil::own_state; };
    if (api.variant.is_free_threaded()) gil::is_the_only_one.store(false);
    find_function(module.eh_frame_header, evaluator, module.evaluator);
    format::FileHeader& header = shim::file_header();
    header.python = api.layout;
    header.python_variant = api.variant;
    header.python_version = api.minor_version;
    header.python_runtime = reinterpret_cast<uintptr_t>(file.symbol("_PyRuntime"));
    shim::commit(header.python_code_type, reinterpret_cast<uintptr_t>(api.PyCode_Type));
    start_reading_frames();
    hook_methods(file);
    return true;
}

}  // namespace

Method* method_named(std::span<Method> table, const char* name) {
    for (Method& method : table) {
        if (std::strcmp(method.name, name) == 0) return &method;
    }
    return nullptr;
}

int flags_of(std::span<Method> table, const char* name) {
    const Method* method = method_named(table, name);
    return method != nullptr ? method->flags : 0;
}

Method::Function replace(std::span<Method> table, const char* name, Method::Function hook) {
    Method* method = method_named(table, name);
    return method != nullptr ? std::exchange(method->function, hook) : nullptr;
}

Characters::Characters(const Object* string) {
    constexpr size_t kLength = 16;
    constexpr size_t kState = 32;
    // Two bits of interning, three of bytes per character, and one each for compact and ASCII.
    const auto state = member<uint16_t>(string, kState) >> api.variant.string_shift;
    width_ = state >> 2 & 7;
    if (width_ == 0 || width_ > 4) return;
    // An instance of a subclass is not compact: it has a pointer where wide text would begin.
    data_ = (state & 0x20) == 0 ? field<const char*>(string, api.layout.wide_text)
                                : reinterpret_cast<const char*>(string) +
                                      ((state & 0x40) != 0 ? api.layout.ascii_text : api.layout.wide_text);
    if (data_ != nullptr) count = member<ptrdiff_t>(string, kLength);
}

size_t Characters::encode(ptrdiff_t index, char (&bytes)[4]) const {
    uint32_t point = 0;
    std::memcpy(&point, data_ + index * width_, width_);
    const unsigned more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    bytes[0] = char(more == 0 ? (point == 0 ? '?' : point) : 0xff80 >> more | point >> 6 * more);
    for (unsigned k = 1; k <= more; ++k) bytes[k] = char(0x80 | (point >> 6 * (more - k) & 0x3f));
    return more + 1;
}

}  // namespace gputrace::interposers::python

bool gputrace::shim::recognize_interpreter(Module& module) { return interposers::python::attach(module); }
