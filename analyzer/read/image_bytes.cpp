#include "analyzer/read/image_bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

namespace gputrace::read {
namespace {

// A few crafted bytes can stand for any number.
constexpr size_t kLargest = size_t{2} << 30;

// Not blocking, in case it is a pipe.
int open_to_read(const std::filesystem::path& path) {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0) return descriptor;
    const int error = errno;
    struct stat link {};
    if (error == ENOENT && lstat(path.c_str(), &link) != 0) throw VanishedFile(std::strerror(error));
    throw DamagedFile(std::strerror(error));
}

uint64_t size_of(int descriptor) {
    struct stat status {};
    return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

size_t read_at(int descriptor, uint64_t offset, char* target, size_t size) {
    size_t done = 0;
    while (done < size) {
        const ssize_t count = pread(descriptor, target + done, size - done, off_t(offset + done));
        if (count <= 0) break;
        done += count;
    }
    return done;
}

std::string read_start(const std::filesystem::path& path, size_t most) {
    const int descriptor = open_to_read(path);
    std::string bytes(std::min({size_of(descriptor), most, kLargest}), '\0');
    bytes.resize(read_at(descriptor, 0, bytes.data(), bytes.size()));
    close(descriptor);
    return bytes;
}

}  // namespace

ImageBytes::ImageBytes(const std::filesystem::path& path, size_t most) {
    if (path.extension() != format::kCompressedSuffix) {
        descriptor_ = open_to_read(path);
        return;
    }
    // A block is decoded whole or not at all.
    const size_t enough = most < kLargest ? ZSTD_compressBound(most + ZSTD_BLOCKSIZE_MAX) + 64 : kLargest;
    compressed_ = std::make_shared<const std::string>(read_start(path, enough));
    bytes_ = decompress(*compressed_, most);
}

ImageBytes::ImageBytes(std::shared_ptr<const std::string> compressed)
    : compressed_(std::move(compressed)), bytes_(decompress(*compressed_)) {}

ImageBytes::~ImageBytes() {
    if (descriptor_ >= 0) close(descriptor_);
}

uint64_t ImageBytes::size() const { return compressed_ ? bytes_.size() : size_of(descriptor_); }

void ImageBytes::read(uint64_t offset, void* target, size_t size) const {
    if (!compressed_) read_at(descriptor_, offset, static_cast<char*>(target), size);
    if (offset < bytes_.size()) bytes_.copy(static_cast<char*>(target), size, offset);
}

format::CopyNote ImageBytes::note() const {
    format::CopyNote found;
    if (compressed_ && compressed_->size() >= sizeof found)
        std::memcpy(&found, compressed_->data(), sizeof found);
    return found.magic == format::CopyNote().magic ? found : format::CopyNote();
}

bool is_image_name(const std::filesystem::path& path) {
    return (path.extension() == format::kCompressedSuffix ? path.stem() : path).extension() ==
           format::kImageSuffix;
}

std::string read_whole(const std::filesystem::path& path) { return read_start(path, kLargest); }

std::string compress(std::string_view bytes) {
    const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
    if (context == nullptr) throw std::bad_alloc();
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
    std::string result(ZSTD_compressBound(bytes.size()), '\0');
    const size_t size =
        ZSTD_compress2(context.get(), result.data(), result.size(), bytes.data(), bytes.size());
    if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
    result.resize(size);
    return result;
}

std::string decompress(std::string_view bytes, size_t most) {
    const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
    if (context == nullptr) throw std::bad_alloc();
    std::string result;
    ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
    for (size_t left = 1; result.size() < most && (input.pos < input.size || left != 0);) {
        if (result.size() >= kLargest) throw DamagedFile("it holds more than 2 GiB");
        const size_t before = result.size();
        result.resize(before + ZSTD_DStreamOutSize());
        ZSTD_outBuffer output{result.data(), result.size(), before};
        left = ZSTD_decompressStream(context.get(), &output, &input);
        if (ZSTD_isError(left) != 0)
            throw DamagedFile(std::string("it cannot be decompressed: ") + ZSTD_getErrorName(left));
        result.resize(output.pos);
        if (left != 0 && input.pos == input.size && output.pos == before) throw DamagedFile("it is cut off");
    }
    return result;
}

}  // namespace gputrace::read
