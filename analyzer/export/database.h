// A new SQLite file to insert rows into. Values are always bound, never pasted into a statement.
#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace gputrace::exports {

// Null, an integer or text. Empty text is null, and a time is in nanoseconds.
struct Value {
    Value() = default;
    template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T> Value(T number) : held(int64_t(number)) {}
    Value(std::chrono::nanoseconds time) : held(int64_t(time.count())) {}
    Value(const std::string& text);
    Value(const char* text) : Value(std::string(text)) {}
    template <class T>
    Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}

    std::variant<std::monostate, int64_t, std::string> held;
};

// Every function throws if SQLite fails.
class Database {
public:
    explicit Database(const std::string& path);

    void execute(const char* statements);
    void insert(const std::string& table, std::initializer_list<Value> row);

private:
    void check(int status) const;

    std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
    std::map<std::string, std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>> inserts_;
};

}  // namespace gputrace::exports
