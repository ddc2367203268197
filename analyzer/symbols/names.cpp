#include "analyzer/symbols/names.h"

#include <cstdlib>
#include <map>

#include "analyzer/read/recording.h"
#include "analyzer/symbols/interleave.h"
#include "analyzer/symbols/known_names.h"
#include "analyzer/symbols/module_symbols.h"
#include "analyzer/symbols/own_code.h"
#include "analyzer/symbols/python_frame.h"
#include "analyzer/symbols/sent_functions.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

// Opens the file only for an address that has no name yet.
class Module {
public:
    Module(const symbols::ModuleKey& key, symbols::ModuleNames& names) : key_(key), names_(names) {}

    const std::vector<Frame>& frames_at(uint64_t address) {
        const auto [entry, is_new] = names_.frames.try_emplace(address);
        if (is_new)
            entry->second = names_.is_packed ? std::vector{Frame{"", "", 0, key_.path, address}}
                                             : file().frames_at(address);
        return entry->second;
    }

    std::optional<std::string> variable_at(uint64_t address) {
        if (const auto known = names_.variables.find(address); known != names_.variables.end())
            return known->second;
        std::optional<std::string> name = names_.is_packed ? std::nullopt : file().variable_at(address);
        if (name) names_.variables.emplace(address, *name);
        return name;
    }

    const std::string& problem() const { return names_.problem; }

private:
    symbols::ModuleSymbols& file() {
        if (file_ == nullptr) {
            file_ = std::make_unique<symbols::ModuleSymbols>(key_.path, key_.build_id);
            names_.problem = file_->problem();
        }
        return *file_;
    }

    const symbols::ModuleKey& key_;
    symbols::ModuleNames& names_;
    std::unique_ptr<symbols::ModuleSymbols> file_;
};

class RecordedNames final : public Names {
public:
    explicit RecordedNames(const read::Recording& recording)
        : recording_(recording), own_code_(recording), sent_(recording) {
        // Some distributions set this, and libdw would then wait for a server that a cluster cannot reach.
        unsetenv("DEBUGINFOD_URLS");
        for (const read::RunFolder& folder : recording.folders)
            is_damaged_ = !symbols::load_names(folder.path / symbols::kNamesFile, known_) || is_damaged_;
    }

    const Stack& stack(StackRef reference) override {
        const auto [entry, is_new] = stacks_.try_emplace(reference);
        if (is_new) {
            entry->second = resolve(recording_.images.at(size_t(reference.process)), reference.id);
            mark(reference.process, entry->second);
        }
        return entry->second;
    }

    void mark(ProcessId process, Stack& stack) override {
        const read::Image& image = recording_.images.at(size_t(process));
        const symbols::OwnCode& own = own_code_.of(image);
        const uint64_t began = image.origin().file.header.start_realtime_ns;
        for (Frame& frame : stack.frames) {
            sent_.restore_file(frame);
            own.mark(frame);
            if (frame.line != 0 && !frame.is_in_library()) sources_.try_emplace(frame.file, began);
        }
    }

    std::optional<std::string> variable(ProcessId process, uint64_t address) override {
        const read::Image& image = recording_.images.at(size_t(process));
        std::optional<std::string> name;
        for (const read::Image* owner = &image; owner != nullptr; owner = owner->forked_from) {
            owner->file.modules.for_each([&](const format::ModuleRecord& module) {
                if (name || module.path == format::TextId::none || address < module.begin ||
                    address >= module.end)
                    return;
                name = symbols_of(*owner, module).variable_at(address - module.bias);
            });
        }
        return name;
    }

    std::vector<std::string> problems() const override {
        std::vector<std::string> sentences;
        for (const auto& [key, module] : modules_) {
            if (!module.problem().empty()) sentences.push_back(module.problem());
        }
        for (const auto& [file, loaded] : sources_) {
            if (symbols::has_changed_since(file, loaded))
                sentences.push_back(
                    file + " has changed since the program began, so its lines may not be the ones that ran");
        }
        if (is_damaged_) sentences.emplace_back("the packed names are damaged, so some frames may have none");
        return sentences;
    }

    std::string pack() override {
        for (const read::Image& image : recording_.images) {
            image.file.stacks.for_each([&](const format::StackNode& node) {
                const format::ModuleRecord* module =
                    node.module < format::kFirstPseudoModule ? image.module(node.module) : nullptr;
                if (module != nullptr && module->is_recorder == 0)
                    symbols_of(image, *module).frames_at(node.offset & ~format::kEvaluatorBit);
            });
        }
        return symbols::to_json(known_);
    }

private:
    Stack resolve(const read::Image& image, format::StackId id) {
        const format::StackNode* top = image.stack_node(id);
        if (top == nullptr || top->module != format::kWithPython)
            return symbols::flatten(read_path(image, id));
        return symbols::interleave(read_path(image, top->caller),
                                   read_path(image, format::StackId(top->offset)));
    }

    static symbols::Step python_step(const read::Image& image, uint64_t node) {
        return {{symbols::python_frame(image, node)}, (node & format::kPythonEntryBit) != 0, false};
    }

    symbols::Step native_step(const read::Image& image, const format::StackNode& node) {
        const format::ModuleRecord* module = image.module(node.module);
        if (module == nullptr) return {{Frame{"", "", 0, "", node.offset}}};
        if (module->is_recorder != 0) return {};
        const std::vector<Frame>& frames =
            symbols_of(image, *module).frames_at(node.offset & ~format::kEvaluatorBit);
        if (module->is_python == 0) return {frames};
        const bool is_evaluator = (node.offset & format::kEvaluatorBit) != 0 ||
                                  frames.back().function.starts_with("_PyEval_EvalFrameDefault");
        return {frames, is_evaluator, is_evaluator || symbols::is_interpreter_s_own(frames.back())};
    }

    symbols::Path read_path(const read::Image& image, format::StackId id) {
        constexpr size_t kLongest = 4096;
        symbols::Path path;
        while (id != format::StackId::none) {
            const format::StackNode* node = image.stack_node(id);
            path.is_cut_short =
                node == nullptr || node->module == format::kCutShort || path.steps.size() > kLongest;
            if (path.is_cut_short) break;
            path.steps.push_back(node->module == format::kPythonFrame ? python_step(image, node->offset)
                                                                      : native_step(image, *node));
            id = node->caller;
        }
        return path;
    }

    Module& symbols_of(const read::Image& image, const format::ModuleRecord& module) {
        Module*& known = by_record_[&module];
        if (known == nullptr) {
            const std::string path = image.text(module.path);
            const std::vector<uint8_t> build_id(
                module.build_id,
                module.build_id + std::min<size_t>(module.build_id_size, sizeof module.build_id));
            auto& entry = *known_.try_emplace({path, build_id}).first;
            known = &modules_.try_emplace(entry.first, entry.first, entry.second).first->second;
        }
        return *known;
    }

    const read::Recording& recording_;
    symbols::OwnCodeOfRun own_code_;
    symbols::SentFunctions sent_;
    std::map<StackRef, Stack> stacks_;
    std::map<std::string, uint64_t> sources_;  // the user's files, and when a program began that ran each
    symbols::KnownNames known_;
    bool is_damaged_ = false;
    std::map<symbols::ModuleKey, Module> modules_;
    std::map<const format::ModuleRecord*, Module*> by_record_;
};

}  // namespace

std::unique_ptr<Names> names_for(const read::Recording& recording) {
    return std::make_unique<RecordedNames>(recording);
}

}  // namespace gputrace
