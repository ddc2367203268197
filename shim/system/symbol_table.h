// A loaded object's dynamic symbols, read in place.
#pragma once

#include <link.h>

#include <cstdint>
#include <cstring>
#include <span>

#include "shim/system/arch.h"

namespace gputrace::shim {

class SymbolTable {
public:
    SymbolTable(uintptr_t bias, const ElfW(Dyn) * dynamic) : bias_(bias), dynamic_(dynamic) {
        for (; dynamic != nullptr && dynamic->d_tag != DT_NULL; ++dynamic) {
            const uintptr_t stored = dynamic->d_un.d_ptr;
            const void* address = relocated(stored);
            switch (dynamic->d_tag) {
                case DT_SYMTAB: symbols_ = static_cast<const ElfW(Sym)*>(address); break;
                case DT_STRTAB: strings_ = static_cast<const char*>(address); break;
                case DT_GNU_HASH: gnu_hash_ = static_cast<const uint32_t*>(address); break;
                case DT_HASH: hash_ = static_cast<const uint32_t*>(address); break;
                case DT_SONAME: soname_ = stored; break;
                case DT_VERSYM: versions_ = static_cast<const ElfW(Half)*>(address); break;
                case DT_VERDEF: definitions_ = static_cast<const char*>(address); break;
                default: break;
            }
        }
    }

    explicit SymbolTable(const link_map& object) : SymbolTable(object.l_addr, object.l_ld) {
        path_ = object.l_name;
    }

    // With no `version`, the default one.
    void* find(const char* name, const char* version = nullptr) const {
        return address_of(look_up(name, version));
    }

    // The same, but no variable: loaders of CUDA keep pointers under its functions' names.
    void* find_function(const char* name, const char* version = nullptr) const {
        const ElfW(Sym)* symbol = look_up(name, version);
        return symbol != nullptr && ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT ? address_of(symbol)
                                                                                 : nullptr;
    }

    // A definition with no version serves a caller that asks for any.
    void* find_unversioned_function(const char* name) const {
        const ElfW(Sym)* symbol = look_up(name, nullptr);
        const bool has_none =
            symbol != nullptr && (versions_ == nullptr || versions_[symbol - symbols_] <= VER_NDX_GLOBAL);
        return has_none ? find_function(name) : nullptr;
    }

    // Whether the loader would pass its `name` over, for a caller that was linked to glibc's.
    bool has_own_version_of(const char* name) const {
        const void* address = find(name);
        bool is_own = false;
        for_each_version([&](unsigned index, const char* version) {
            is_own = is_own || (index > VER_NDX_GLOBAL && std::strncmp(version, "GLIBC_", 6) != 0 &&
                                find(name, version) == address);
        });
        return is_own;
    }

    bool operator==(const SymbolTable& other) const { return dynamic_ == other.dynamic_; }

    // Or else its file's name, by which others then need it.
    const char* soname() const { return soname_ != 0 ? strings_ + soname_ : file_name(); }

    bool answers_to(const char* library) const {
        return std::strcmp(soname(), library) == 0 || std::strcmp(file_name(), library) == 0;
    }

    // Undefined symbols come before those in the hash table.
    bool imports(const char* name) const {
        const uint32_t count = gnu_hash_ != nullptr ? gnu_hash_[1] : hash_ != nullptr ? hash_[1] : 0;
        for (uint32_t index = 1; index < count; ++index) {
            if (symbols_[index].st_shndx == SHN_UNDEF &&
                std::strcmp(strings_ + symbols_[index].st_name, name) == 0)
                return true;
        }
        return false;
    }

    // Whether the loader has bound one of its imports to `library` that `rival` has too.
    bool prefers(const SymbolTable& library, const SymbolTable& rival) const {
        for (const auto table : {relocations(DT_JMPREL, DT_PLTRELSZ), relocations(DT_RELA, DT_RELASZ)}) {
            for (const ElfW(Rela) & relocation : table) {
                if (!arch::fills_an_import_slot(ELF64_R_TYPE(relocation.r_info))) continue;
                const void* bound = *reinterpret_cast<void* const*>(bias_ + relocation.r_offset);
                const char* name = strings_ + symbols_[ELF64_R_SYM(relocation.r_info)].st_name;
                if (library.has_code_at(bound) && library.find_function(name) == bound &&
                    rival.find_function(name) != nullptr)
                    return true;
            }
        }
        return false;
    }

    // Linkers put code before the dynamic section.
    bool has_code_at(const void* code) const {
        return bias_ <= reinterpret_cast<uintptr_t>(code) && code < static_cast<const void*>(dynamic_);
    }

    bool needs(const char* library) const {
        for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag == DT_NEEDED && std::strcmp(strings_ + entry->d_un.d_val, library) == 0)
                return true;
        }
        return false;
    }

private:
    // The loader relocates some dynamic entries in place, and none of the vDSO's.
    const void* relocated(uintptr_t stored) const {
        return reinterpret_cast<const void*>(stored < bias_ ? stored + bias_ : stored);
    }

    std::span<const ElfW(Rela)> relocations(ElfW(Sxword) table_tag, ElfW(Sxword) size_tag) const {
        const void* table = nullptr;
        size_t size = 0;
        for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag == table_tag) table = relocated(entry->d_un.d_ptr);
            if (entry->d_tag == size_tag) size = entry->d_un.d_val;
        }
        return {static_cast<const ElfW(Rela)*>(table), table != nullptr ? size / sizeof(ElfW(Rela)) : 0};
    }

    const char* file_name() const {
        const char* slash = std::strrchr(path_, '/');
        return slash != nullptr ? slash + 1 : path_;
    }

    const ElfW(Sym) * look_up(const char* name, const char* version) const {
        if (symbols_ == nullptr || strings_ == nullptr) return nullptr;
        if (gnu_hash_ != nullptr) return look_up_hashed(name, version);
        for (uint32_t index = 1; hash_ != nullptr && index < hash_[1]; ++index) {
            if (matches(index, name, version)) return &symbols_[index];
        }
        return nullptr;
    }

    const ElfW(Sym) * look_up_hashed(const char* name, const char* version) const {
        uint32_t hash = 5381;
        for (const char* c = name; *c != '\0'; ++c) hash = hash * 33 + uint8_t(*c);
        const uint32_t bucket_count = gnu_hash_[0];
        const uint32_t first_symbol = gnu_hash_[1];
        const uint32_t* buckets = gnu_hash_ + 4 + gnu_hash_[2] * (sizeof(ElfW(Addr)) / 4);
        uint32_t index = bucket_count == 0 ? 0 : buckets[hash % bucket_count];
        for (; index != 0 && index >= first_symbol; ++index) {
            if (matches(index, name, version)) return &symbols_[index];
            if ((buckets[bucket_count + index - first_symbol] & 1) != 0) break;
        }
        return nullptr;
    }

    bool matches(uint32_t index, const char* name, const char* version) const {
        const ElfW(Sym)& symbol = symbols_[index];
        if (symbol.st_shndx == SHN_UNDEF || std::strcmp(strings_ + symbol.st_name, name) != 0) return false;
        const unsigned stored = versions_ == nullptr ? VER_NDX_GLOBAL : versions_[index];
        const bool hidden = (stored & 0x8000) != 0;
        return version == nullptr ? !hidden : is_version(stored & 0x7fff, version);
    }

    void* address_of(const ElfW(Sym) * symbol) const {
        if (symbol == nullptr) return nullptr;
        void* address = reinterpret_cast<void*>(bias_ + symbol->st_value);
        return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? reinterpret_cast<void* (*)()>(address)()
                                                               : address;
    }

    template <class Visit>
    void for_each_version(Visit visit) const {
        for (const char* at = definitions_; at != nullptr;) {
            const auto* definition = reinterpret_cast<const ElfW(Verdef)*>(at);
            const auto* first_name = reinterpret_cast<const ElfW(Verdaux)*>(at + definition->vd_aux);
            visit(definition->vd_ndx, strings_ + first_name->vda_name);
            at = definition->vd_next == 0 ? nullptr : at + definition->vd_next;
        }
    }

    bool is_version(unsigned index, const char* version) const {
        bool is_it = false;
        for_each_version([&](unsigned other, const char* name) {
            is_it = is_it || (other == index && std::strcmp(name, version) == 0);
        });
        return is_it;
    }

    uintptr_t bias_;
    const ElfW(Dyn) * dynamic_;
    const char* path_ = "";
    uintptr_t soname_ = 0;
    const ElfW(Sym) * symbols_ = nullptr;
    const char* strings_ = nullptr;
    const uint32_t* gnu_hash_ = nullptr;
    const uint32_t* hash_ = nullptr;
    const ElfW(Half) * versions_ = nullptr;
    const char* definitions_ = nullptr;
};

}  // namespace gputrace::shim
