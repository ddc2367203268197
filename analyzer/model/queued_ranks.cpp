#include "analyzer/model/queued_ranks.h"

#include <algorithm>
#include <set>

namespace gputrace {
namespace {

class Queues {
public:
    Queues(const Run& run, const RankActivity& activity, Collectives& collectives)
        : run_(run), activity_(activity), holdups_(collectives.holdups) {
        for (const Communicator& communicator : collectives.communicators) {
            if (communicator.is_superseded || !communicator.is_comparable()) continue;
            for (const auto& [number, member] : communicator.members) {
                if (member.peer.rank) seats_.emplace(*member.peer.rank, Seat{&communicator, number, &member});
            }
        }
        for (const Holdup& holdup : holdups_) {
            for (const Holdup::Waiter& waiter : holdup.waiters) waiting_.insert(waiter.member->peer.rank);
            for (const Holdup::Absentee& absentee : holdup.absent) absent_.insert(absentee.peer.rank);
        }
    }

    void follow() {
        // It grows meanwhile.
        for (size_t i = 0; i < holdups_.size() && waiting_.size() < run_.ranks.all.size(); ++i) {
            for (const Holdup::Waiter& waiter : held_up(run_, activity_, holdups_[i])) {
                const Peer& peer = waiter.member->peer;
                if (waiter.call == nullptr || !peer.rank || !activity_.has_waited_long(peer)) continue;
                for (auto [seat, end] = seats_.equal_range(*peer.rank); seat != end; ++seat)
                    look_behind(*waiter.call, seat->second);
            }
        }
    }

private:
    // One rank's part in one communicator.
    struct Seat {
        const Communicator* communicator;
        int number;
        const Member* member;
    };

    void look_behind(const CollectiveCall& stuck, const Seat& seat) {
        const Communicator& communicator = *seat.communicator;
        const auto next_in = [&](const Channel& channel) {
            const auto next =
                std::ranges::upper_bound(channel.calls, stuck.batch, {}, &CollectiveCall::batch);
            return next != channel.calls.end() ? &*next : nullptr;
        };
        Holdup holdup{&communicator, {}, {{seat.member->peer, seat.member}}, {}};
        const auto add = [&](const CollectiveCall* queued, const Member& other, const Channel& theirs) {
            const CollectiveCall* call = queued != nullptr ? theirs.from(queued->position) : nullptr;
            // Frameworks chain their streams, but to excuse a rank that others wait for takes proof.
            if (call != nullptr && (queued->stream == stuck.stream || !absent_.contains(other.peer.rank)) &&
                is_left_waiting(other, *seat.member)) {
                holdup.waiters.push_back({&other, call});
                waiting_.insert(other.peer.rank);
            }
        };
        if (const CollectiveCall* queued = next_in(seat.member->collectives)) {
            for (const auto& entry : communicator.members)
                add(queued, entry.second, entry.second.collectives);
        }
        for (const auto& [own, theirs] :
             {std::pair(&Member::sends, &Member::receives), {&Member::receives, &Member::sends}}) {
            for (const auto& [number, channel] : seat.member->*own) {
                const auto other = communicator.members.find(number);
                if (communicator.are_ranks_known && other != communicator.members.end() &&
                    (other->second.*theirs).contains(seat.number))
                    add(next_in(channel), other->second, (other->second.*theirs).at(seat.number));
            }
        }
        if (!holdup.waiters.empty()) holdups_.push_back(std::move(holdup));
    }

    bool is_left_waiting(const Member& member, const Member& by) const {
        return member.peer.rank && !waiting_.contains(member.peer.rank) &&
               activity_.may_wait_for_ranks(member.peer) && activity_.has_waited_long(member.peer) &&
               !activity_.has_left(by.peer, member.peer);
    }

    const Run& run_;
    const RankActivity& activity_;
    std::vector<Holdup>& holdups_;
    std::multimap<int, Seat> seats_;
    std::set<std::optional<int>> waiting_;
    std::set<std::optional<int>> absent_;
};

}  // namespace

void add_queued_ranks(const Run& run, const RankActivity& activity, Collectives& collectives) {
    Queues(run, activity, collectives).follow();
}

}  // namespace gputrace
