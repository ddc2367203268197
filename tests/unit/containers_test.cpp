#include <memory>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "shim/containers/address_filter.h"
#include "shim/containers/address_set.h"
#include "shim/containers/free_list.h"
#include "shim/containers/hash_index.h"
#include "tests/unit/catch.h"

namespace gputrace::shim {
namespace {

template <class Body>
void in_threads(unsigned count, Body body) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (unsigned i = 0; i < count; ++i) threads.emplace_back(body, i);
}

auto is(uint32_t wanted) {
    return [wanted](uint32_t index) { return index == wanted; };
}

}  // namespace

TEST_CASE("an address filter has a range if that touches a member's 64 bytes") {
    constexpr uintptr_t kWrap = 4 << 20;
    std::mt19937_64 random(5);
    const auto filter = std::make_unique<AddressFilter>();
    std::set<uintptr_t> lines;
    for (int i = 0; i < 200; ++i) {
        const uintptr_t address = random() % kWrap;
        filter->add(address + kWrap * (random() % 1000));
        for (const uintptr_t lap : {0U, 1U}) lines.insert((address + lap * kWrap) / 64);
    }
    for (int i = 0; i < 5000; ++i) {
        const uintptr_t begin = random() % kWrap;
        const uintptr_t end = begin + 1 + random() % (uintptr_t{1} << random() % 17);
        REQUIRE(filter->may_have_any(begin, end) == (*lines.lower_bound(begin / 64) <= (end - 1) / 64));
    }
    CHECK(filter->may_have_any(0, UINTPTR_MAX));
    filter->clear();
    CHECK_FALSE(filter->may_have_any(0, UINTPTR_MAX));
}

TEST_CASE("a hash index behaves as a set") {
    HashIndex index{};
    std::set<uint32_t> reference;
    std::mt19937 random(1);
    int wrong = 0;
    for (int step = 0; step < 200'000; ++step) {
        const auto key = uint32_t(1 + random() % 20'000);
        wrong += int(index.find(hash_of(key), is(key)) != (reference.contains(key) ? key : 0));
        if (random() % 3 == 0) {
            wrong += int(index.erase(hash_of(key), key) != (reference.erase(key) == 1));
        } else {
            wrong += int(index.insert(hash_of(key), key, is(key)) != key);
            reference.insert(key);
        }
    }
    CHECK(wrong == 0);
}

TEST_CASE("threads that insert the same keys agree on the winners") {
    constexpr uint32_t kKeys = 50'000;
    HashIndex index{};
    std::vector<std::vector<uint32_t>> winners(4);
    in_threads(4, [&](unsigned thread) {
        for (uint32_t key = 1; key <= kKeys; ++key) {
            winners[thread].push_back(
                index.insert(hash_of(key), key * 4 + thread, [&](uint32_t i) { return i / 4 == key; }));
        }
    });
    CHECK(std::ranges::count(winners, winners[0]) == 4);
}

TEST_CASE("a free list gives an index to one thread at a time") {
    const auto list = std::make_unique<FreeList<64>>();
    std::atomic<int> users[9] = {};
    std::atomic<int> clashes = 0;
    for (uint32_t index = 1; index <= 8; ++index) list->push(index);
    in_threads(4, [&](unsigned) {
        for (int step = 0; step < 100'000; ++step) {
            const uint32_t index = list->pop();
            clashes += int(index == 0 || ++users[index] != 1);
            --users[index];
            list->push(index);
        }
    });
    CHECK(clashes == 0);
}

TEST_CASE("a delayed free list keeps back the latest") {
    const auto list = std::make_unique<FreeList<64, 2>>();
    for (uint32_t index = 1; index <= 3; ++index) list->push(index);
    CHECK(list->pop() == 1);
    CHECK(list->pop() == 0);
}

TEST_CASE("an address set gives exactly the members of a range") {
    const auto set = std::make_unique<AddressSet>();
    std::set<uintptr_t> reference;
    std::mt19937 random(1);
    const auto any_address = [&] { return 0x7f0000000000 + random() % (1 << 18) * 4; };
    for (int step = 0; step < 3000; ++step) {
        for (int i = 0; i < 8; ++i) set->insert(*reference.insert(any_address()).first);
        const uintptr_t begin = any_address();
        const uintptr_t end = begin + (uintptr_t{4} << random() % (step % 500 == 499 ? 40 : 14));
        std::set<uintptr_t> extracted;
        REQUIRE(
            (set->may_have_any(begin, end) || reference.lower_bound(begin) == reference.lower_bound(end)));
        set->extract(begin, end, [&](uintptr_t address) { extracted.insert(address); });
        REQUIRE(extracted == std::set(reference.lower_bound(begin), reference.lower_bound(end)));
        reference.erase(reference.lower_bound(begin), reference.lower_bound(end));
    }
    set->extract(0, uintptr_t{1} << 47, [](uintptr_t) {});
    for (const uintptr_t address : reference) REQUIRE(!set->may_have_any(address, address + 4));
}

TEST_CASE("an address set is filled by its members, not by those that have gone") {
    const auto set = std::make_unique<AddressSet>();
    constexpr uintptr_t kStep = 128 << 10;
    constexpr uintptr_t kLasting = 0x7f0000000000;
    constexpr uintptr_t kLive = 100;
    REQUIRE(set->insert(kLasting));
    uintptr_t found = 0;
    for (uintptr_t i = 1; i <= 100'000; ++i) {
        REQUIRE(set->insert(kLasting + i * kStep));
        if (i <= kLive) continue;
        const uintptr_t old = kLasting + (i - kLive) * kStep;
        set->extract(old, old + kStep, [&](uintptr_t address) { found += address == old ? 1 : 2; });
    }
    CHECK(found == 100'000 - kLive);
    std::set<uintptr_t> left;
    set->extract(0, uintptr_t{1} << 47, [&](uintptr_t address) { left.insert(address); });
    CHECK((left.size() == kLive + 1 && *left.begin() == kLasting));
}

}  // namespace gputrace::shim
