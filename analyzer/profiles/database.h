// Someone else's SQLite file, opened so that nothing is written to it or beside it. Throws InputError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

struct sqlite3;
struct sqlite3_stmt;

namespace gputrace::profiles {

class Row {
public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    int64_t number(int column) const;
    std::string text(int column) const;

private:
    sqlite3_stmt* statement_;
};

class Database {
public:
    // Messages call it `name`.
    Database(const std::filesystem::path& path, std::string name);

    const std::string& name() const { return name_; }

    // False for a view, which could compute for ever.
    bool has_table(const std::string& table) const;
    void for_each_row(const std::string& query, const std::function<void(const Row&)>& visit) const;

private:
    [[noreturn]] void fail() const;

    std::string name_;
    std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace gputrace::profiles
