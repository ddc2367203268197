// Exceptions that end the program far from where they were thrown.
#include <future>
#include <stdexcept>
#include <string>
#include <thread>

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
