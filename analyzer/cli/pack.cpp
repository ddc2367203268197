// `gputrace pack`: a run in one file, with the names that its addresses have on this machine.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "analyzer/cli/commands.h"
#include "analyzer/cli/open_trace.h"
#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/build_run.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/progress.h"
#include "analyzer/output/text.h"
#include "analyzer/read/image_copy.h"
#include "analyzer/read/input_error.h"
#include "analyzer/symbols/known_names.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHostPattern = "%h";

void keep_own_host(std::vector<read::RunFolder>& folders) {
    const std::string host = read::this_host();
    for (read::RunFolder& folder : folders) {
        std::erase_if(folder.images, [&](const fs::path& image) {
            const std::optional<format::FileHeader> header = read::ImageFile::header_of(image);
            return !header || read::text_of(header->host) != host;
        });
    }
    std::erase_if(folders, [](const read::RunFolder& folder) { return folder.images.empty(); });
    if (folders.empty()) throw InputError(fmt::format("the run has no process on this host, {}", host));
}

// A running job is named from its copy, so that the names cover every stack in that.
std::vector<read::RunFolder> copy_into(const fs::path& staging, const std::vector<read::RunFolder>& folders,
                                       bool is_one_host) {
    std::vector<std::pair<fs::path, read::ImageCopy>> images;
    std::vector<fs::path> copies;
    for (const read::RunFolder& folder : folders) {
        const fs::path copy = staging / std::to_string(copies.size()) / (format::kRunPrefix + folder.id);
        fs::create_directories(copies.emplace_back(copy));
        for (const fs::path& image : folder.images) {
            const fs::path name =
                (image.extension() == format::kCompressedSuffix ? image.stem() : image.filename()) +=
                format::kCompressedSuffix;
            try {
                images.emplace_back(copy / name, read::ImageCopy(image));
            } catch (const read::VanishedFile&) {  // NOLINT(bugprone-empty-catch): its counts are in another
            } catch (const read::DamagedFile& error) {
                output::Text(std::cerr).line("gputrace: leaving out {}: {}", image.string(), error.what());
            }
        }
        for (const fs::path& file : read::other_files(folder, is_one_host ? read::this_host() : "")) {
            std::error_code vanished;
            fs::copy_file(file, copy / file.filename(), vanished);
        }
    }
    output::Progress progress("Compressing", images.size());
    for (const auto& [path, image] : images) {
        try {
            if (!(std::ofstream(path, std::ios::binary) << image.finish(read::ImageCopy::Reading::as_of_then))
                     .flush())
                throw InputError(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
        } catch (const read::VanishedFile&) {
            fs::remove(path);
        }
        progress.advance();
    }
    std::vector<read::RunFolder> copied;
    std::ranges::transform(copies, std::back_inserter(copied), read::open_run);
    return copied;
}

// Any address that a command could want to name as a variable.
std::set<std::pair<ProcessId, uint64_t>> addresses_in(const read::Recording& recording, const Run& run) {
    std::set<std::pair<ProcessId, uint64_t>> addresses;
    const auto add = [&](const LockUse& lock) { addresses.emplace(lock.stack.process, lock.address); };
    for (const Thread& thread : run.threads) {
        if (thread.wait) add(thread.wait->lock);
        if (thread.wait) addresses.emplace(thread.process, thread.wait->object);
    }
    for (const Hold& hold : run.holds) add(hold.lock);
    for (const Contention& contention : run.contention) add(contention.lock);
    for (const OrderFact& fact : run.order_facts) {
        add(fact.taken);
        std::ranges::for_each(fact.held, add);
    }
    for (size_t i = 0; i < recording.images.size(); ++i) {
        for (const read::ThreadEvent& event : recording.images[i].file.read_events())
            addresses.emplace(ProcessId(i), event.event.object);
    }
    return addresses;
}

struct Contents {
    std::string names;
    size_t processes;
    std::vector<std::string> problems;
};

Contents resolve(const std::vector<read::RunFolder>& folders) {
    const output::Progress progress("Looking up names");
    const read::Recording recording(folders);
    const Run run = build_run(recording);
    for (const auto& [process, address] : addresses_in(recording, run)) run.names->variable(process, address);
    // The diagnoses ask for whatever else they name.
    verdict(run);
    std::string names = run.names->pack();
    const auto is_last_image = [](const Process& process) {
        return !process.replaced_by && process.pid != 0;
    };
    return {std::move(names), size_t(std::ranges::count_if(run.processes, is_last_image)),
            run.names->problems()};
}

void write(read::PackWriter& pack, const fs::path& staging, const std::vector<read::RunFolder>& folders,
           const std::string& names) {
    const auto name_of = [&](const fs::path& file) { return file.lexically_relative(staging).string(); };
    pack.add(name_of(folders[0].path / symbols::kNamesFile), read::compress(names));
    for (const read::RunFolder& folder : folders) {
        for (const fs::path& image : folder.images) pack.add(name_of(image), read::read_whole(image));
        for (const fs::path& file : read::other_files(folder, "")) {
            if (file.filename() != symbols::kNamesFile)
                pack.add(name_of(file), read::compress(read::read_whole(file)));
        }
    }
    pack.finish();
}

}  // namespace

int pack(const Request& request, const std::string& file) {
    read::Unpacked scratch;
    std::vector<read::RunFolder> folders = chosen_folders(request, scratch);
    std::string name = file.empty() ? folders[0].id + ".gputrace" : file;
    const size_t host = name.find(kHostPattern);
    if (host != std::string::npos) {
        name.replace(host, kHostPattern.size(), read::this_host());
        keep_own_host(folders);
    }
    read::PackWriter writer(name);
    const fs::path staging = scratch.folder() / "packing";
    const std::vector<read::RunFolder> copies = copy_into(staging, folders, host != std::string::npos);
    const Contents contents = resolve(copies);
    write(writer, staging, copies, contents.names);
    scratch.remove();

    const uint64_t bytes = fs::file_size(name);
    if (request.style.json) {
        const nlohmann::ordered_json summary{{"schema", 1},
                                             {"file", name},
                                             {"bytes", bytes},
                                             {"processes", contents.processes},
                                             {"blind_spots", contents.problems}};
        std::cout << summary.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
        return kHealthy;
    }
    output::Text text(std::cout);
    text.line("Packed {} into {} ({}).", wording::counted(contents.processes, "process"), name,
              wording::bytes(bytes));
    for (const std::string& problem : contents.problems) text.line("Blind spot: {}", problem);
    return kHealthy;
}

}  // namespace gputrace::cli
