// What says which file a loaded object came from, read in place.
#pragma once

#include <link.h>

#include <cstdint>
#include <cstring>
#include <span>

#include "shim/system/kernel.h"

namespace gputrace::shim {

inline bool is_elf_header(uintptr_t address) {
    return kernel::readable(address) &&
           std::memcmp(reinterpret_cast<const void*>(address), ELFMAG, SELFMAG) == 0;
}

// Of the ELF header at `start`. None if patchelf has moved them to where their file offset is not their
// address.
inline std::span<const ElfW(Phdr)> segments_at(uintptr_t start) {
    const auto* elf = reinterpret_cast<const ElfW(Ehdr)*>(start);
    const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(start + elf->e_phoff), elf->e_phnum);
    const bool is_there = kernel::readable(start + elf->e_phoff) &&
                          kernel::readable(start + elf->e_phoff + segments.size_bytes() - 1);
    return is_there ? segments : std::span<const ElfW(Phdr)>();
}

// Empty if this segment has none.
inline std::span<const char> build_id_in(const ElfW(Phdr) & segment, uintptr_t bias) {
    const size_t mask = segment.p_align == 8 ? 7 : 3;
    const auto* notes = reinterpret_cast<const char*>(bias + segment.p_vaddr);
    if (segment.p_type != PT_NOTE || !kernel::readable(bias + segment.p_vaddr)) return {};
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
        const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
        const size_t contents = (at + sizeof *note + note->n_namesz + mask) & ~mask;
        at = (contents + note->n_descsz + mask) & ~mask;
        if (at <= segment.p_memsz && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
            std::memcmp(note + 1, "GNU", 4) == 0)
            return {notes + contents, note->n_descsz};
    }
    return {};
}

// Eight bytes of an object that differ between files: they are there for as long as it is.
struct FileWitness {
    uintptr_t address;  // 0 for an object that cannot go
    uint32_t words[2];

    static FileWitness at(uintptr_t address) {
        FileWitness witness{address, {}};
        std::memcpy(witness.words, reinterpret_cast<const void*>(address), sizeof witness.words);
        return witness;
    }

    // The object must stay loaded meanwhile.
    static FileWitness of(const link_map& object) {
        if (object.l_prev == nullptr) return {};
        if (object.l_addr % arch::kPageSize != 0 || !is_elf_header(object.l_addr))
            return at(reinterpret_cast<uintptr_t>(object.l_ld));
        for (const ElfW(Phdr) & segment : segments_at(object.l_addr)) {
            const std::span<const char> id = build_id_in(segment, object.l_addr);
            if (id.size() >= sizeof words) return at(reinterpret_cast<uintptr_t>(id.data()));
        }
        return at(object.l_addr + offsetof(ElfW(Ehdr), e_shoff));
    }

    // Safe while another thread unmaps the object.
    bool holds() const {
        return address == 0 ||
               (kernel::word_equals(address, words[0]) && kernel::word_equals(address + 4, words[1]));
    }

    bool operator==(const FileWitness&) const = default;
};

}  // namespace gputrace::shim
