#include "tests/simulated/driver/settings.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <span>
#include <string_view>

namespace simulated {
namespace {

using std::string_view;

constexpr size_t forever = SIZE_MAX;
constexpr size_t spinning = SIZE_MAX - 1;

// A test that misspells a setting must not pass by accident.
[[noreturn]] void reject(const char* variable) {
    fprintf(stderr, "simulated CUDA driver: cannot understand %s=%s\n", variable, getenv(variable));
    abort();
}

string_view take_until(string_view& text, char separator) {
    string_view field = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), field.size() + 1));
    return field;
}

bool parse(string_view text, size_t& number) {
    auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end();
}

size_t number_from(const char* variable, size_t number) {
    const char* text = getenv(variable);
    if (text && *text && !parse(text, number)) reject(variable);
    return number;
}

// The rules of one variable: cuName:N:value, or N+ for every call from the Nth on, separated by commas.
class Faults {
public:
    explicit Faults(const char* variable) {
        string_view list = getenv(variable) ? getenv(variable) : "";
        while (!list.empty()) {
            if (count_ == std::size(rules_)) reject(variable);
            Rule& rule = rules_[count_++];
            string_view text = take_until(list, ',');
            rule.name = take_until(text, ':');
            string_view nth = take_until(text, ':');
            rule.repeats = nth.ends_with('+');
            nth.remove_suffix(rule.repeats);
            if (text == "spinning") rule.value = spinning;
            if (!parse(nth, rule.nth) ||
                (text != "forever" && text != "spinning" && !parse(text, rule.value)))
                reject(variable);
        }
    }

    // The value of the rule that this call meets, or 0.
    size_t due(const char* symbol) {
        size_t value = 0;
        for (Rule& rule : std::span(rules_, count_)) {
            if (rule.name != string_view(symbol, strcspn(symbol, "_"))) continue;
            size_t calls = ++rule.calls;
            if (calls == rule.nth || (rule.repeats && calls > rule.nth)) value = rule.value;
        }
        return value;
    }

private:
    struct Rule {
        string_view name;
        size_t nth = 0;
        bool repeats = false;
        size_t value = forever;
        std::atomic<size_t> calls{0};
    };
    Rule rules_[8];
    size_t count_ = 0;
};

void stall(size_t milliseconds) {
    if (milliseconds == forever)
        for (;;) pause();
    for (size_t rounds = 0; milliseconds == spinning; rounds++) asm volatile("" : "+r"(rounds));
    timespec left{time_t(milliseconds / 1000), long(milliseconds % 1000 * 1'000'000)};
    while (nanosleep(&left, &left) != 0) continue;
}

// By number, or by a prefix of GPU-uuid that fits one card alone. Otherwise -1.
int card_named(string_view name) {
    if (size_t number = 0; parse(name, number)) return number < size_t(settings().cards) ? int(number) : -1;
    int found = -1;
    for (int card = 0; card < settings().cards; card++) {
        char text[48] = "GPU";
        char* end = text + 3;
        CUuuid uuid = uuid_of_card(card);
        for (int i = 0; i < 16; i++) {
            bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
            end += snprintf(end, 4, starts_group ? "-%02x" : "%02x", uint8_t(uuid.bytes[i]));
        }
        if (!string_view(text).starts_with(name)) continue;
        if (found >= 0) return -1;
        found = card;
    }
    return found;
}

}  // namespace

const Settings& settings() {
    static const Settings values{int(number_from("SIMULATED_CUDA_DEVICES", 2)),
                                 number_from("SIMULATED_CUDA_CAPACITY", size_t{1} << 30),
                                 number_from("SIMULATED_CUDA_USED_ELSEWHERE", 0),
                                 number_from("SIMULATED_CUDA_CONTEXT_BYTES", 0)};
    return values;
}

CUuuid uuid_of_card(int card) {
    CUuuid uuid;
    memset(uuid.bytes, 0xa0 + card, sizeof uuid.bytes);
    return uuid;
}

std::vector<int> visible_cards() {
    std::vector<int> cards;
    const char* variable = getenv("CUDA_VISIBLE_DEVICES");
    for (int card = 0; !variable && card < settings().cards; card++) cards.push_back(card);
    for (string_view list = variable ? variable : ""; !list.empty();) {
        int card = card_named(take_until(list, ','));
        if (card < 0) break;  // as documented: the list ends at its first invalid entry
        if (std::ranges::count(cards, card)) return {};
        cards.push_back(card);
    }
    return cards;
}

CUresult inject_faults(const char* symbol) {
    static Faults stalls("SIMULATED_CUDA_STALL");
    static Faults failures("SIMULATED_CUDA_FAIL");
    if (size_t milliseconds = stalls.due(symbol)) stall(milliseconds);
    return CUresult(failures.due(symbol));
}

}  // namespace simulated
