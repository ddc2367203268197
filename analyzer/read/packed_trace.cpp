#include "analyzer/read/packed_trace.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>

#include "analyzer/read/image_bytes.h"
#include "analyzer/read/input_error.h"

namespace gputrace::read {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFamily = "GPTPACK";
constexpr std::string_view kMagic = "GPTPACK1";
constexpr size_t kLongestName = 1024;

struct Sizes {
    uint64_t name;
    uint64_t data;
};

std::string take(std::istream& stream, uint64_t size) {
    std::string bytes(size, '\0');
    stream.read(bytes.data(), std::streamsize(size));
    bytes.resize(size_t(stream.gcount()));
    return bytes;
}

// Exactly three plain names, so that it cannot lead out of the folder.
bool is_safe(const std::string& name) {
    const fs::path path = name;
    return name.find('\0') == std::string::npos && path.is_relative() &&
           std::distance(path.begin(), path.end()) == 3 &&
           std::none_of(path.begin(), path.end(),
                        [](const fs::path& part) { return part.empty() || part == "." || part == ".."; });
}

void extract(const fs::path& path, const std::string& data) {
    fs::create_directories(path.parent_path());
    std::ofstream file(path, std::ios::binary);
    file << (is_image_name(path) ? data : decompress(data));
    if (!file.flush())
        throw InputError(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
}

}  // namespace

bool is_packed(const fs::path& path) {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) return false;
    std::ifstream file(path, std::ios::binary);
    return take(file, kFamily.size()) == kFamily;
}

PackWriter::PackWriter(fs::path path) : path_(std::move(path)), partial_(path_.string() + ".XXXXXX") {
    std::error_code ignored;
    if (fs::exists(path_, ignored) && !is_packed(path_))
        throw InputError(
            fmt::format("{} exists and is not a packed trace; choose another name with -o", path_.string()));
    const int descriptor = mkstemp(partial_.data());
    if (descriptor < 0 || (file_ = fdopen(descriptor, "wb")) == nullptr) fail();
    write(kMagic);
}

PackWriter::~PackWriter() {
    std::fclose(file_);
    if (!partial_.empty()) unlink(partial_.c_str());
}

void PackWriter::fail() const {
    throw InputError(fmt::format("cannot write {}: {}", path_.string(), std::strerror(errno)));
}

void PackWriter::write(std::string_view bytes) {
    if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_) != 1) fail();
}

void PackWriter::add(const std::string& name, std::string_view compressed) {
    const Sizes sizes{name.size(), compressed.size()};
    write({reinterpret_cast<const char*>(&sizes), sizeof sizes});
    write(name);
    write(compressed);
}

void PackWriter::finish() {
    add("", "");
    if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0 ||
        std::rename(partial_.c_str(), path_.c_str()) != 0)
        fail();
    partial_.clear();
}

std::vector<fs::path> Unpacked::add(const fs::path& pack) {
    const auto damaged = [&](const std::string& why) {
        return InputError(fmt::format("cannot read {}: {}", pack.string(), why));
    };
    std::ifstream file(pack, std::ios::binary);
    if (take(file, kMagic.size()) != kMagic)
        throw damaged("it was packed by a newer gputrace, or is cut off");
    const fs::path own = folder() / std::to_string(packs_.size());
    packs_.push_back(pack);
    const uint64_t size = fs::file_size(pack);
    std::set<fs::path> traces;
    for (Sizes sizes{}; file.read(reinterpret_cast<char*>(&sizes), sizeof sizes) && sizes.name != 0;) {
        if (sizes.name > kLongestName || sizes.data > size) throw damaged("it is cut off or damaged");
        const std::string name = take(file, sizes.name);
        const std::string data = take(file, sizes.data);
        if (!file) break;
        if (!is_safe(name)) throw damaged("it holds a file with an impossible name");
        try {
            extract(own / name, data);
        } catch (const DamagedFile& error) {
            throw damaged(fmt::format("{} is damaged: {}", name, error.what()));
        }
        traces.insert(own / *fs::path(name).begin());
    }
    if (!file) throw damaged("it is cut off");
    if (traces.empty()) throw damaged("it holds no run");
    return {traces.begin(), traces.end()};
}

const fs::path& Unpacked::folder() {
    if (!folder_.empty()) return folder_;
    const char* chosen = std::getenv("TMPDIR");
    std::string name =
        fs::path(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp") / "gputrace-unpacked-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
        throw InputError(
            fmt::format("cannot create {}: {}; TMPDIR chooses another place", name, std::strerror(errno)));
    return folder_ = name;
}

void Unpacked::remove() {
    std::error_code ignored;
    if (!folder_.empty()) fs::remove_all(folder_, ignored);
}

std::string Unpacked::as_given(std::string text) const {
    const size_t start = folder_.empty() ? std::string::npos : text.find(folder_.string() + "/");
    if (start == std::string::npos) return text;
    size_t end = start + folder_.string().size() + 1;
    const size_t index = std::strtoul(&text[end], nullptr, 10);
    for (int part = 0; part < 2 && end < text.size(); ++part)
        end = std::min(text.find('/', end), text.size() - 1) + 1;
    end = std::min(text.find_first_of("/ ", end), text.size());
    return index < packs_.size() ? text.replace(start, end - start, packs_[index].string()) : text;
}

}  // namespace gputrace::read
