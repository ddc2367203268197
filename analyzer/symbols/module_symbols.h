#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analyzer/symbols/frame.h"

struct Dwfl;
struct Dwfl_Module;

namespace gputrace::symbols {

// The symbols and debug information of one executable or library, through libdw.
class ModuleSymbols {
public:
    // If the file is gone, or is not the build that ran, addresses stay unnamed and problem() says why.
    ModuleSymbols(std::string path, std::span<const uint8_t> build_id);
    ~ModuleSymbols();

    // The function at an ELF address, preceded by those inlined into it there.
    const std::vector<Frame>& frames_at(uint64_t address);

    // The global variable at an ELF address, as "name" or "name+0x28".
    std::optional<std::string> variable_at(uint64_t address) const;

    const std::string& problem() const { return problem_; }

private:
    struct Symbol {
        uint64_t begin;
        uint64_t end;
        const char* name;
    };
    class DebugInfo;

    void read_symbol_table();
    const Symbol* symbol_at(uint64_t address) const;

    std::string path_;
    std::string problem_;
    std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
    Dwfl_Module* module_ = nullptr;
    std::vector<Symbol> symbols_;  // by address: libdw's own look-up is linear
    std::unique_ptr<DebugInfo> debug_info_;
    std::map<uint64_t, std::vector<Frame>> frames_;
};

// "loader::Cache::insert" for "_ZN6loader5Cache6insertEi": no parameters, return type or clone suffix.
std::string readable_name(const char* symbol);

}  // namespace gputrace::symbols
