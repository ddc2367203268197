#include "analyzer/model/cuda_sequence.h"

#include <tuple>

#include "analyzer/model/build_run.h"

namespace gputrace {
namespace {

constexpr uint64_t kLongest = uint64_t{1} << 62;

struct Builder {
    CallSequence sequence;
    std::map<std::tuple<format::CallId, format::StackId, int32_t>, uint32_t> known;
    uint64_t length = 0;

    void add(const format::SequenceRecord& record, const std::string& call) {
        const bool is_damaged =
            record.repeats != 0 &&
            (record.distance == 0 || record.distance > length + 1 ||
             record.distance >= format::SequenceRecord::kWindow || record.repeats > kLongest - length);
        sequence.is_cut_short = sequence.is_cut_short || call.empty() || is_damaged;
        if (sequence.is_cut_short) return;
        const auto [step, is_new] =
            known.emplace(std::tuple(record.call, record.stack, record.result), known.size());
        if (is_new) sequence.steps.push_back({call, StackRef{sequence.process, record.stack}, record.result});
        sequence.stretches.push_back({step->second, record.distance, record.repeats});
        length = std::min(length + 1 + record.repeats, kLongest);
    }
};

}  // namespace

uint64_t CallSequence::length() const {
    uint64_t calls = 0;
    for (const Stretch& stretch : stretches) calls += 1 + stretch.repeats;
    return calls;
}

std::optional<uint32_t> Replay::next() {
    constexpr uint32_t kWindow = format::SequenceRecord::kWindow;
    uint32_t step = 0;
    if (repeats_left_ != 0) {
        --repeats_left_;
        step = history_[(count_ - sequence_.stretches[stretch_ - 1].distance) % kWindow];
    } else if (stretch_ < sequence_.stretches.size()) {
        step = sequence_.stretches[stretch_].step;
        repeats_left_ = sequence_.stretches[stretch_++].repeats;
    } else {
        return std::nullopt;
    }
    return history_[count_++ % kWindow] = step;
}

std::vector<CallSequence> cuda_sequences(const read::Recording& recording, const Run& run) {
    std::vector<CallSequence> sequences;
    for (size_t i = 0; i < recording.images.size(); ++i) {
        const read::Image& image = recording.images[i];
        std::map<format::CallId, std::string> names = call_names(image);
        std::map<format::ThreadSerial, Builder> threads;
        image.file.cuda_sequence.for_each([&](const format::SequenceRecord& record) {
            if (record.thread == format::ThreadSerial::none) return;
            Builder& builder = threads[record.thread];
            builder.sequence.process = ProcessId(i);
            builder.sequence.tid = record.tid;
            builder.add(record, record.call == format::CallId::none ? "" : names[record.call]);
        });
        // A record that found no room leaves no mark of its own.
        const bool may_lack_records = image.file.is_cut_off ||
                                      image.file.header.losses[size_t(format::Loss::file_space)] != 0 ||
                                      image.file.header.losses[size_t(format::Loss::size_cap)] != 0;
        for (auto& [serial, builder] : threads) {
            CallSequence& sequence = sequences.emplace_back(std::move(builder.sequence));
            sequence.thread = run.thread_with(sequence.process, sequence.tid);
            sequence.is_cut_short = sequence.is_cut_short || may_lack_records;
        }
    }
    return sequences;
}

}  // namespace gputrace
