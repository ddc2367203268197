// Exceptions that end the program far from where they were thrown.
#include <future>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

static volatile int zero = 0;

NAMED static int parse_label(const char* text) { return std::stoi(text); }
NAMED static void skip_bad_label() {
    try {
        parse_label("");
    } catch (const std::invalid_argument&) {
        zero = 0;
    }
}
NAMED static int read_label() { return parse_label("N/A") + zero; }

// Each has an earlier exception, whose memory the fatal one is given.
SCENARIO(rethrown) {
    skip_bad_label();
    try {
        read_label();
    } catch (...) {
        throw;
    }
}

SCENARIO(rethrown_by_future) {
    std::future<int> label = std::async(std::launch::async, read_label);
    label.wait();
    skip_bad_label();
    label.get();
}

// Each that is kept has memory of its own.
SCENARIO(rethrown_after_many_that_are_kept) {
    std::future<int> label = std::async(std::launch::async, read_label);
    label.wait();
    std::exception_ptr failures[250];
    for (std::exception_ptr& failure : failures) {
        try {
            parse_label("");
        } catch (...) {
            failure = std::current_exception();
        }
    }
    label.get();
}

// The fatal one is given the memory of one that came so many throws before it.
static void rethrow_in_old_memory(size_t between) {
    const auto caught = [](auto act) {
        try {
            act();
        } catch (...) {
            return std::current_exception();
        }
        return std::exception_ptr();
    };
    const auto harmless = [] { parse_label(""); };
    std::vector<std::exception_ptr> kept(between + 2);
    for (size_t i = 0; i <= between; ++i) kept[i] = caught(harmless);
    kept[0] = nullptr;
    const std::exception_ptr fatal = caught(read_label);
    kept.back() = caught(harmless);
    std::rethrow_exception(fatal);
}

SCENARIO(rethrown_in_the_memory_of_256_before) { rethrow_in_old_memory(255); }
SCENARIO(rethrown_in_the_memory_of_512_before) { rethrow_in_old_memory(511); }

SCENARIO(rethrown_past_a_thread) {
    std::future<int> label = std::async(std::launch::async, read_label);
    label.wait();
    skip_bad_label();
    try {
        const std::thread prefetcher(sleep_for_ever);
        label.get();
    } catch (const std::invalid_argument&) {
        _exit(1);
    }
}

SCENARIO(breaks_a_promise_on_the_way) {
    std::future<int> label;
    try {
        const std::thread prefetcher(sleep_for_ever);
        std::promise<int> promise;
        label = promise.get_future();
        read_label();
    } catch (const std::invalid_argument&) {
        _exit(1);
    }
}

SCENARIO(forgets_a_thread_in_a_handler) {
    try {
        read_label();
    } catch (const std::invalid_argument&) {
        const std::thread forgotten(sleep_for_ever);
    }
}
