#include "analyzer/symbols/fatbin.h"

#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <optional>

namespace gputrace::symbols {
namespace {

// A section is a row of containers, and a container a row of images. Each is a header and then its content.
struct Container {
    static constexpr uint32_t kMagic = 0xba55ed50;
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t size;
};

struct Image {
    static constexpr uint16_t kPtx = 1;
    static constexpr uint16_t kMachineCode = 2;
    uint16_t kind;
    uint16_t version;
    uint32_t header_size;
    uint64_t size;
    uint32_t unused[3];
    uint32_t architecture;
};

// Removes the first of a row, and returns its content.
template <class Header>
std::optional<std::string_view> take(std::string_view& row, Header& header) {
    if (row.size() < sizeof header) return std::nullopt;
    std::memcpy(&header, row.data(), sizeof header);
    if (header.header_size < sizeof header || header.header_size > row.size() ||
        header.size > row.size() - header.header_size)
        return std::nullopt;
    const std::string_view content = row.substr(header.header_size, header.size);
    row.remove_prefix(header.header_size + header.size);
    return content;
}

}  // namespace

DeviceCode read_fatbins(std::string_view section) {
    DeviceCode code;
    for (;;) {
        section.remove_prefix(std::min(section.find_first_not_of('\0'), section.size()));  // padding
        Container container{};
        std::optional<std::string_view> images = take(section, container);
        if (!images || container.magic != Container::kMagic) return code;
        for (Image image{}; take(*images, image);) {
            if (image.kind == Image::kMachineCode) code.machine_code.insert(int(image.architecture));
            if (image.kind == Image::kPtx) code.ptx.insert(int(image.architecture));
            code.ptx_images += image.kind == Image::kPtx ? 1 : 0;
        }
    }
}

DeviceCode device_code_of(const std::string& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return {};
    elf_version(EV_CURRENT);
    const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file, ELF_C_READ_MMAP, nullptr), elf_end);
    DeviceCode code;
    size_t names = 0;
    const bool is_elf = elf != nullptr && elf_getshdrstrndx(elf.get(), &names) == 0;
    for (Elf_Scn* section = nullptr; is_elf && (section = elf_nextscn(elf.get(), section)) != nullptr;) {
        GElf_Shdr header;
        const char* name = gelf_getshdr(section, &header) != nullptr
                               ? elf_strptr(elf.get(), names, header.sh_name)
                               : nullptr;
        const Elf_Data* data =
            name != nullptr && std::strcmp(name, ".nv_fatbin") == 0 ? elf_rawdata(section, nullptr) : nullptr;
        if (data != nullptr && data->d_buf != nullptr)
            code = read_fatbins({static_cast<const char*>(data->d_buf), data->d_size});
    }
    close(file);
    return code;
}

}  // namespace gputrace::symbols
