// Where a communicator's ranks meet: a file that each of them maps.
#pragma once

#include <cstdint>
#include <string>

namespace simulated {

class Meeting {
public:
    // False if the file cannot be mapped.
    bool open(const std::string& file, int ranks);
    void leave();

    // Each returns when the rank has done its part; `await_` ones return when the others have too.
    void join();
    void await_all() const;
    bool has_all() const;

    // Never returns if two ranks bring different `what` to one position.
    void meet(uint32_t position, uint32_t what);

    uint32_t& sent(int from, int to) const { return words_[kFixed + 2 * size + 2 * (from * size + to)]; }
    uint32_t& received(int from, int to) const { return (&sent(from, to))[1]; }
    uint32_t& colour(int rank) const { return words_[kFixed + 2 * rank]; }
    uint32_t& key(int rank) const { return (&colour(rank))[1]; }

    std::string path;
    int size = 0;

private:
    // Two 64-bit agendas, the ranks that have joined, and the arrivals at all positions so far.
    static constexpr int kJoined = 4, kArrivals = 5, kFixed = 6;

    uint32_t* words_ = nullptr;
    size_t bytes_ = 0;
};

}  // namespace simulated
