// libFuzzer's target: any bytes, as a run's folder, through any command that reads one.
//
// An input is one byte that chooses the command, and then files, each begun by kMark, its name and a newline.

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <string_view>
#include <vector>

#include "analyzer/cli/command_line.h"
#include "analyzer/monitor/ended_image.h"
#include "analyzer/read/input_error.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "\n--file--";

// In the working directory, which run.py makes and removes.
const fs::path run_folder = "trace/run-fuzz";

const std::vector<std::vector<std::string>> commands = {
    {"report", "trace"},
    {"report", "trace", "--json"},
    {"report", "trace", "--full", "--html", "page.html"},
    {"locks", "trace"},
    {"locks", "trace", "--dot"},
    {"locks", "trace", "--json"},
    {"leaks", "trace"},
    {"leaks", "trace", "--json"},
    {"events", "trace", "--last", "50"},
    {"events", "trace", "--last", "50", "--json"},
    {"stats", "trace"},
    {"diff", "trace", "trace"},
    {"export", "trace", "--format", "perfetto", "-o", "exported"},
    {"export", "trace", "--format", "sqlite", "-o", "exported"},
    {"pack", "trace", "-o", "exported"},
    {"report", "trace/run-fuzz/packed"},
};

void write_files(std::string_view input) {
    fs::remove("exported");
    fs::remove_all(run_folder);
    fs::create_directories(run_folder);
    for (size_t start = input.find(kMark); start != std::string_view::npos;) {
        const size_t end = input.find(kMark, start + 1);
        const std::string_view file =
            input.substr(start, end - start).substr(std::min(kMark.size(), end - start));
        const size_t name_end = std::min(file.find('\n'), file.size());
        std::string name(file.substr(0, std::min<size_t>(name_end, 100)));
        std::ranges::replace(name, '/', '_');
        std::ofstream(run_folder / name, std::ios::binary)
            << file.substr(std::min(name_end + 1, file.size()));
        start = end;
    }
}

// What the monitor does with the files of ended processes.
void shrink_files() {
    const std::vector<fs::path> files(fs::directory_iterator(run_folder), {});
    for (const fs::path& file : files) {
        auto image = gputrace::monitor::EndedImage::load(file, [](auto) { return true; });
        if (!image) continue;
        image->summarize();
        image->save(file);
    }
}

// Both streams. An exception other than InputError would be a message that names no cause, and ends the run.
std::string output_of(std::vector<std::string> words) {
    words.insert(words.begin(), "gputrace");
    std::vector<char*> arguments;
    arguments.reserve(words.size());
    for (std::string& word : words) arguments.push_back(word.data());
    std::ostringstream output;
    std::streambuf* out = std::cout.rdbuf(output.rdbuf());
    std::streambuf* error = std::cerr.rdbuf(output.rdbuf());
    try {
        gputrace::cli::dispatch(int(arguments.size()), arguments.data());
    } catch (const gputrace::InputError&) {  // NOLINT(bugprone-empty-catch): a fair answer
    }
    std::cout.rdbuf(out);
    std::cerr.rdbuf(error);
    return output.str();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (size == 0) return 0;
    write_files({reinterpret_cast<const char*>(data) + 1, size - 1});
    if (data[0] >= 224) shrink_files();
    const std::string output = output_of(commands[data[0] % commands.size()]);
    const auto control = std::ranges::find_if(output, [](char c) { return uint8_t(c) < ' ' && c != '\n'; });
    if (control == output.end()) return 0;
    std::cerr << "a control character reached the output, after: "
              << std::string(control - std::min<ptrdiff_t>(control - output.begin(), 200), control) << "\n";
    std::abort();
}

// Files are mostly zeros, and their records are aligned. So most changes are made in place, beside bytes in
// use.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
    std::minstd_rand random(seed);
    if (size < 256 || random() % 64 == 0) return LLVMFuzzerMutate(data, size, most);
    const auto in_use = [&] {
        size_t at = 0;
        for (int attempt = 0; attempt < 1000 && (at == 0 || data[at] == 0); ++attempt)
            at = random() % (size - 64);
        return at;
    };
    if (random() % 4 == 0) data[0] = uint8_t(random());
    for (unsigned changes = 1 + random() % 8; changes > 0; --changes) {
        uint8_t* at = data + in_use() + (random() % 2 == 0 ? 0 : random() % 16);
        const size_t width = size_t{1} << random() % 4;
        switch (random() % 8) {
            case 0: std::memset(at, 0, width); break;
            case 1: std::memset(at, 0xff, width); break;
            case 2: *at += random() % 2 == 0 ? 1 : -1; break;
            case 3: std::memmove(at, data + in_use(), width * 4); break;
            case 4: *at = "\x1b\x07\r\x9b\x7f\"<\\"[random() % 8]; break;
            default: LLVMFuzzerMutate(at, width, width);
        }
    }
    return size;
}
