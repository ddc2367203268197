#include "shim/file/moved_folder.h"

#include <initializer_list>

#include "shim/file/run_folder.h"
#include "shim/file/size_cap.h"
#include "shim/system/address_map.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

// Empty if it is another file, or has been deleted, which the kernel adds to its name.
std::string_view folder_of_size_file(const Mapping& mapping) {
    std::string_view path = mapping.path.view();
    if (!mapping.shared || !path.ends_with(format::kSizeFile)) return {};
    path.remove_suffix(sizeof format::kSizeFile - 1);
    if (!path.ends_with('/')) return {};
    path.remove_suffix(1);
    return path;
}

bool is_size_file_of(const Mapping& mapping, uint64_t folder_id) {
    if (folder_of_size_file(mapping).empty()) return false;
    const kernel::Descriptor file(mapping.path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    format::RunSize size{};
    kernel::call(SYS_pread64, file.number(), &size, sizeof size, 0);
    return size.folder_id == folder_id;
}

}  // namespace

Path& locate_run_folder(Path& path) {
    if (kernel::exists((path.clear() << run_folder()).c_str())) return path;
    const kernel::Scratch<Mapping> mapping;
    if (!mapping || !find_mapping(reinterpret_cast<uintptr_t>(&run_size()), *mapping)) return path;
    const std::string_view found = folder_of_size_file(*mapping);
    return found.empty() ? path : path.clear() << found;
}

bool follow_relatives_folder(Path& folder, uint64_t folder_id) {
    const kernel::Scratch<Mapping> mapping;
    if (!mapping) return false;
    for (const long relative :
         {kernel::call(SYS_getppid), kernel::call(SYS_getpgid, 0), kernel::call(SYS_getsid, 0)}) {
        for (AddressMap map{int32_t(relative)}; map.next(*mapping);) {
            if (!is_size_file_of(*mapping, folder_id)) continue;
            folder.clear() << folder_of_size_file(*mapping);
            return true;
        }
    }
    return false;
}

}  // namespace gputrace::shim
