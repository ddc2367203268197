#include "analyzer/symbols/module_symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace gputrace::symbols {
namespace {

const Dwfl_Callbacks kCallbacks = {
    .find_elf = dwfl_build_id_find_elf,
    .find_debuginfo = dwfl_standard_find_debuginfo,
    .section_address = dwfl_offline_section_address,
    .debuginfo_path = nullptr,
};

struct Range {
    uint64_t begin;
    uint64_t end;
    Dwarf_Die die;
};

template <class Ranged>
const Ranged* range_at(const std::vector<Ranged>& sorted, uint64_t address) {
    const auto after = std::ranges::upper_bound(sorted, address, {}, &Ranged::begin);
    return after != sorted.begin() && address < after[-1].end ? &after[-1] : nullptr;
}

void add_ranges(Dwarf_Die die, std::vector<Range>& ranges) {
    Dwarf_Addr base = 0;
    Dwarf_Addr begin = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &begin, &end)) > 0;) {
        // The linker moves the code that it discards to address 0.
        if (begin != 0 && begin < end) ranges.push_back({begin, end, die});
    }
}

template <class Visit>
void for_each_child(Dwarf_Die parent, Visit visit) {
    Dwarf_Die child;
    for (int more = dwarf_child(&parent, &child); more == 0; more = dwarf_siblingof(&child, &child))
        visit(child);
}

// Lambdas and local classes put functions inside other functions, so all of the tree is searched.
void add_functions(Dwarf_Die scope, std::vector<Range>& functions, int depth = 0) {
    for_each_child(scope, [&](Dwarf_Die child) {
        if (dwarf_tag(&child) == DW_TAG_subprogram) add_ranges(child, functions);
        if (depth < 64 && dwarf_tag(&child) != DW_TAG_inlined_subroutine)
            add_functions(child, functions, depth + 1);
    });
}

// Outermost first.
void add_inlined_calls(Dwarf_Die scope, uint64_t address, std::vector<Dwarf_Die>& calls, int depth = 0) {
    for_each_child(scope, [&](Dwarf_Die child) {
        const int tag = dwarf_tag(&child);
        const bool is_inlined = tag == DW_TAG_inlined_subroutine;
        if ((!is_inlined && tag != DW_TAG_lexical_block) || depth > 256 || dwarf_haspc(&child, address) != 1)
            return;
        if (is_inlined) calls.push_back(child);
        add_inlined_calls(child, address, calls, depth + 1);
    });
}

const char* string_attribute(Dwarf_Die die, unsigned name) {
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

Dwarf_Word number_attribute(Dwarf_Die die, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    return dwarf_formudata(dwarf_attr(&die, name, &attribute), &value) == 0 ? value : 0;
}

std::string name_of(Dwarf_Die function) {
    if (const char* mangled = string_attribute(function, DW_AT_linkage_name)) return readable_name(mangled);
    const char* name = string_attribute(function, DW_AT_name);
    return name != nullptr ? name : "";
}

std::string source_path(Dwarf_Die unit, const char* file) {
    if (file == nullptr) return "";
    const char* directory = string_attribute(unit, DW_AT_comp_dir);
    return (std::filesystem::path(directory != nullptr ? directory : "") / file).lexically_normal();
}

// Where the bracket that closes at `close` opens.
size_t opening_of(std::string_view text, size_t close) {
    int depth = 0;
    for (size_t at = close + 1; at-- > 0;) {
        depth += int(text[at] == ')') - int(text[at] == '(');
        if (depth == 0) return at;
    }
    return std::string_view::npos;
}

// The names of template functions begin with their return type.
std::string_view without_return_type(std::string_view name) {
    if (!name.ends_with('>')) return name;
    const size_t limit = std::min(name.find("operator"), name.size());
    int depth = 0;
    size_t start = 0;
    for (size_t at = 0; at < limit; ++at) {
        depth += int(name[at] == '<' || name[at] == '(' || name[at] == '{');
        depth -= int(name[at] == '>' || name[at] == ')' || name[at] == '}');
        if (name[at] == ' ' && depth == 0 && !name.substr(at).starts_with(" const::")) start = at + 1;
    }
    return name.substr(start);
}

}  // namespace

// Indexes addresses itself: libdw relies on .debug_aranges, which Clang does not write.
class ModuleSymbols::DebugInfo {
public:
    explicit DebugInfo(Dwfl_Module* module) {
        for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(module, unit, &bias_)) != nullptr;)
            add_ranges(*unit, units_);
        std::ranges::sort(units_, {}, &Range::begin);
    }

    // `frames` comes in holding what the symbol table knows.
    void refine(uint64_t address, std::vector<Frame>& frames) {
        address -= bias_;
        const Range* found = range_at(units_, address);
        if (found == nullptr) return;
        Dwarf_Die unit = found->die;
        if (Dwarf_Line* line = dwarf_getsrc_die(&unit, address)) {
            frames[0].file = source_path(unit, dwarf_linesrc(line, nullptr, nullptr));
            dwarf_lineno(line, &frames[0].line);
        }
        const Range* function = range_at(functions_of(unit), address);
        if (function == nullptr) return;
        if (frames[0].function.empty()) frames[0].function = name_of(function->die);

        std::vector<Dwarf_Die> calls;
        add_inlined_calls(function->die, address, calls);
        Dwarf_Files* files = nullptr;
        dwarf_getsrcfiles(&unit, &files, nullptr);
        std::ranges::reverse(calls);
        for (const Dwarf_Die& call : calls) {
            Frame caller = frames.back();
            frames.back().function = name_of(call);
            frames.back().is_inlined = true;
            caller.file = source_path(
                unit, dwarf_filesrc(files, number_attribute(call, DW_AT_call_file), nullptr, nullptr));
            caller.line = int(number_attribute(call, DW_AT_call_line));
            frames.push_back(std::move(caller));
        }
    }

private:
    const std::vector<Range>& functions_of(Dwarf_Die unit) {
        const auto [entry, is_new] = functions_.try_emplace(dwarf_dieoffset(&unit));
        if (is_new) {
            add_functions(unit, entry->second);
            std::ranges::sort(entry->second, {}, &Range::begin);
        }
        return entry->second;
    }

    Dwarf_Addr bias_ = 0;
    std::vector<Range> units_;
    std::map<Dwarf_Off, std::vector<Range>> functions_;
};

ModuleSymbols::ModuleSymbols(std::string path, std::span<const uint8_t> build_id)
    : path_(std::move(path)), session_(dwfl_begin(&kCallbacks), dwfl_end) {
    if (!path_.starts_with('/')) return;  // the kernel's own code
    std::error_code error;
    // Loaded at 0, so that its addresses are ELF addresses.
    if (session_ != nullptr && std::filesystem::is_regular_file(path_, error)) {
        module_ = dwfl_report_elf(session_.get(), "", path_.c_str(), -1, 0, true);
        dwfl_report_end(session_.get(), nullptr, nullptr);
    }
    if (module_ == nullptr) {
        problem_ = fmt::format("{} cannot be read here, so its frames have no names", path_);
        return;
    }
    const unsigned char* found = nullptr;
    GElf_Addr ignored = 0;
    const size_t length = std::clamp(dwfl_module_build_id(module_, &found, &ignored), 0, 32);
    if (!std::ranges::equal(build_id, std::span(found, length))) {
        problem_ = fmt::format("{} has changed since the run, so its frames have no names", path_);
        module_ = nullptr;
        return;
    }
    read_symbol_table();
    debug_info_ = std::make_unique<DebugInfo>(module_);
}

ModuleSymbols::~ModuleSymbols() = default;

void ModuleSymbols::read_symbol_table() {
    for (int index = 1, count = dwfl_module_getsymtab(module_); index < count; ++index) {
        GElf_Sym symbol;
        GElf_Addr address = 0;
        const char* name =
            dwfl_module_getsym_info(module_, index, &symbol, &address, nullptr, nullptr, nullptr);
        if (name == nullptr || symbol.st_size == 0 || symbol.st_shndx == SHN_UNDEF) continue;
        const int type = GELF_ST_TYPE(symbol.st_info);
        if (type == STT_FUNC || type == STT_OBJECT)
            symbols_.push_back({address, address + symbol.st_size, name});
    }
    // Of several names for one address the last is used, and the public one has the fewest underscores.
    std::ranges::sort(symbols_, {}, [](const Symbol& symbol) {
        return std::pair(symbol.begin, ~std::strspn(symbol.name, "_"));
    });
}

const ModuleSymbols::Symbol* ModuleSymbols::symbol_at(uint64_t address) const {
    return range_at(symbols_, address);
}

const std::vector<Frame>& ModuleSymbols::frames_at(uint64_t address) {
    const auto [entry, is_new] = frames_.try_emplace(address);
    if (is_new) {
        const Symbol* symbol = symbol_at(address);
        entry->second.push_back(
            {symbol != nullptr ? readable_name(symbol->name) : "", "", 0, path_, address});
        if (debug_info_ != nullptr) debug_info_->refine(address, entry->second);
    }
    return entry->second;
}

std::optional<std::string> ModuleSymbols::variable_at(uint64_t address) const {
    const Symbol* symbol = symbol_at(address);
    if (symbol == nullptr) return std::nullopt;
    const std::string name = readable_name(symbol->name);
    return address == symbol->begin ? name : fmt::format("{}+{:#x}", name, address - symbol->begin);
}

std::string readable_name(const char* symbol) {
    // Versions follow an @, and the compiler's suffixes (.cold, .isra.0) a dot. Go has dots in its names.
    std::string bare(symbol, std::strcspn(symbol, "@"));
    for (const char* suffix :
         {".cold", ".isra.", ".part.", ".constprop.", ".lto_priv.", ".localalias", ".llvm."}) {
        bare.resize(std::min(bare.find(suffix), bare.size()));
    }
    const std::unique_ptr<char, decltype(&std::free)> demangled(
        bare.starts_with("_Z") ? abi::__cxa_demangle(bare.c_str(), nullptr, nullptr, nullptr) : nullptr,
        std::free);
    if (demangled == nullptr) return bare;

    std::string_view name = demangled.get();
    const size_t close = name.rfind(')');
    const bool is_function =
        close != std::string_view::npos && name.find_first_of(":>}", close) == std::string_view::npos;
    if (is_function) name = without_return_type(name.substr(0, opening_of(name, close)));
    std::string result(name);
    constexpr std::string_view kAnonymous = "(anonymous namespace)::";
    for (size_t at = 0; (at = result.find(kAnonymous, at)) != std::string::npos;)
        result.erase(at, kAnonymous.size());
    return result;
}

}  // namespace gputrace::symbols
