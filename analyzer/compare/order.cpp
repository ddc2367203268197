// Where the two runs' CUDA calls first diverge. Threads interleave differently every time, so each is
// compared with its counterpart alone.
#include <algorithm>
#include <tuple>

#include "analyzer/compare/differences.h"

namespace gputrace::compare {
namespace {

using Step = ThreadCalls::Step;

// A few seconds' work.
constexpr uint64_t kMostCalls = 1'000'000'000;
constexpr uint32_t kSkipped = UINT32_MAX;

// Numbers steps so that those which count as the same call are equal.
class Symbols {
public:
    explicit Symbols(const Differences& differences) : by_site_(!differences.has_profile()) {
        for (const CountCheck& check : differences.checks) {
            // What the driver's counts have in common by chance says nothing about their order.
            const bool is_hidden =
                profiles::is_cuda_driver_call(check.function) &&
                (differences.sides[0]->profile == nullptr || differences.sides[1]->profile == nullptr);
            if (check.result > CountCheck::Result::different || is_hidden) skipped_.insert(check.function);
        }
    }

    std::vector<uint32_t> of(const ThreadCalls* thread) {
        std::vector<uint32_t> symbols;
        if (thread == nullptr) return symbols;
        for (const std::optional<Step>& step : thread->steps) {
            const bool is_compared = step && !skipped_.contains(step->call);
            symbols.push_back(
                is_compared
                    ? known_
                          .try_emplace({step->call, by_site_ ? step->site : "", step->result}, known_.size())
                          .first->second
                    : kSkipped);
        }
        return symbols;
    }

private:
    bool by_site_;
    std::set<std::string> skipped_;
    std::map<std::tuple<std::string, std::string, int32_t>, uint32_t> known_;
};

// One thread's compared calls in turn. A thread that is not there made none.
class Cursor {
public:
    Cursor(const ThreadCalls* thread, Symbols& symbols, uint64_t& budget)
        : thread_(thread), symbols_(symbols.of(thread)), budget_(budget) {
        if (thread != nullptr) replay_.emplace(*thread->sequence);
        advance();
    }

    void advance() {
        do {
            at_ = replay_ && budget_ != 0 ? replay_->next() : std::nullopt;
            if (at_) --budget_;
        } while (at_ && symbols_[*at_] == kSkipped);
    }

    uint32_t symbol() const { return at_ ? symbols_[*at_] : kSkipped; }
    const Step* step() const { return at_ ? &*thread_->steps[*at_] : nullptr; }
    bool ever_has(uint32_t symbol) const { return std::ranges::count(symbols_, symbol) != 0; }
    bool knows_no_more() const {
        return !at_ && thread_ != nullptr && (budget_ == 0 || thread_->sequence->is_cut_short);
    }

    // Once: it goes to the end.
    Divergence::Point point(uint64_t agreed) {
        Divergence::Point result{thread_, step(), agreed};
        if (thread_ != nullptr && !ever_has(kSkipped)) return {thread_, step(), thread_->sequence->length()};
        for (; at_; advance()) ++result.length;
        return result;
    }

private:
    const ThreadCalls* thread_;
    std::vector<uint32_t> symbols_;
    uint64_t& budget_;
    std::optional<Replay> replay_;
    std::optional<uint32_t> at_;
};

class OrderComparer {
public:
    explicit OrderComparer(const Differences& differences)
        : differences_(differences), symbols_(differences) {}

    OrderOfCalls compare() {
        std::map<std::string, Both<std::vector<const ThreadCalls*>>> roles;
        for (const size_t side : {0, 1}) {
            for (const ThreadCalls& thread : differences_.sides[side]->threads) {
                const std::vector<uint32_t> symbols = symbols_.of(&thread);
                if (std::ranges::count(symbols, kSkipped) == std::ssize(symbols)) continue;
                roles[differences_.has_profile() ? "" : thread.role][side].push_back(&thread);
            }
        }
        for (auto& [role, threads] : roles) compare_role(threads);
        return order_;
    }

private:
    // Threads of a pool take whatever work comes, so what one of them does proves nothing.
    void compare_role(Both<std::vector<const ThreadCalls*>>& threads) {
        const size_t count = std::max(threads[0].size(), threads[1].size());
        for (std::vector<const ThreadCalls*>& side : threads) side.resize(count);
        for (size_t i = 0; i < count; ++i) {
            const ThreadCalls* either = threads[0][i] != nullptr ? threads[0][i] : threads[1][i];
            const bool has_ranks_or_is_alone = count == 1 || (either->is_main && !differences_.has_profile());
            std::optional<Divergence> found = compare_threads(threads[0][i], threads[1][i]);
            if (!found) continue;
            found->is_significant = found->is_significant && has_ranks_or_is_alone;
            if (!order_.divergence || weight(*found) > weight(*order_.divergence)) order_.divergence = found;
        }
    }

    // When one thread crashes or goes astray the others only stop sooner, and that is the lesser news.
    static std::tuple<bool, bool, bool, int64_t> weight(const Divergence& divergence) {
        const Both<Divergence::Point>& points = divergence.points;
        return {divergence.is_significant, points[0].thread != nullptr && points[1].thread != nullptr,
                points[0].next != nullptr && points[1].next != nullptr, -int64_t(divergence.agreed)};
    }

    std::optional<Divergence> compare_threads(const ThreadCalls* first, const ThreadCalls* second) {
        Cursor a(first, symbols_, budget_);
        Cursor b(second, symbols_, budget_);
        Divergence found;
        for (; a.symbol() != kSkipped && a.symbol() == b.symbol(); a.advance(), b.advance()) {
            found.last = a.step();
            ++found.agreed;
        }
        order_.compared += found.agreed;
        const bool is_unknown = a.knows_no_more() || b.knows_no_more();
        order_.is_partial = order_.is_partial || is_unknown;
        if (is_unknown || a.symbol() == b.symbol()) return std::nullopt;

        const bool is_new_call = (a.step() != nullptr && !b.ever_has(a.symbol())) ||
                                 (b.step() != nullptr && !a.ever_has(b.symbol()));
        found.points = {a.point(found.agreed), b.point(found.agreed)};
        const uint64_t shorter = std::min(found.points[0].length, found.points[1].length);
        const uint64_t longer = std::max(found.points[0].length, found.points[1].length);
        // Otherwise a loop went round a few more times, as one that watches the clock does.
        found.is_significant = is_new_call || shorter == longer || double(longer) >= 1.1 * double(shorter);
        // With a profiler's file, the counts say whether missing calls are a mismatch.
        if (differences_.has_profile() &&
            (found.points[0].next == nullptr || found.points[1].next == nullptr))
            found.is_significant = false;
        return found;
    }

    const Differences& differences_;
    Symbols symbols_;
    uint64_t budget_ = kMostCalls;
    OrderOfCalls order_;
};

}  // namespace

OrderOfCalls compare_order(const Differences& differences) {
    if (std::ranges::any_of(differences.sides, &Side::is_of_older_recorder)) return {};
    return OrderComparer(differences).compare();
}

}  // namespace gputrace::compare
