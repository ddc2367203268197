#pragma once

#include <algorithm>

#include "analyzer/read/recording.h"
#include "analyzer/symbols/frame.h"

namespace gputrace::symbols {

// `node` is the offset of a format::kPythonFrame.
inline Frame python_frame(const read::Image& image, uint64_t node) {
    const std::string text = image.text(format::TextId(node));
    const size_t split = std::min(text.find('\n'), text.size());
    return {text.substr(0, split),
            text.substr(std::min(split + 1, text.size())),
            int(node >> 32 & INT32_MAX),
            "",
            0,
            false,
            true};
}

}  // namespace gputrace::symbols
