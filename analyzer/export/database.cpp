#include "analyzer/export/database.h"

#include <sqlite3.h>

#include <filesystem>
#include <stdexcept>

#include "analyzer/output/text.h"

namespace gputrace::exports {

// Clients refuse text that is not UTF-8, and the sqlite3 shell prints it to a terminal as it is.
Value::Value(const std::string& text) {
    if (!text.empty()) held = output::printable(text);
}

Database::Database(const std::string& path) : connection_(nullptr, sqlite3_close) {
    sqlite3* connection = nullptr;
    // Absolute, so that it cannot be taken for a URI.
    const int status = sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &connection,
                                       SQLITE_OPEN_READWRITE, "unix-none");
    connection_.reset(connection);
    check(status);
    // Nobody else has the file yet, so it needs no journal, and no locks, which cluster file systems may
    // lack.
    execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
}

void Database::check(int status) const {
    if (status != SQLITE_OK && status != SQLITE_DONE)
        throw std::runtime_error(std::string("cannot write the database: ") +
                                 sqlite3_errmsg(connection_.get()));
}

void Database::execute(const char* statements) {
    check(sqlite3_exec(connection_.get(), statements, nullptr, nullptr, nullptr));
}

void Database::insert(const std::string& table, std::initializer_list<Value> row) {
    if (!inserts_.contains(table)) {
        std::string text = "INSERT INTO " + table + " VALUES (?";
        for (size_t i = 1; i < row.size(); ++i) text += ", ?";
        sqlite3_stmt* statement = nullptr;
        check(sqlite3_prepare_v2(connection_.get(), (text + ")").c_str(), -1, &statement, nullptr));
        inserts_.try_emplace(table, statement, sqlite3_finalize);
    }
    sqlite3_stmt* statement = inserts_.at(table).get();
    int column = 0;
    for (const Value& value : row) {
        ++column;
        if (const auto* number = std::get_if<int64_t>(&value.held)) {
            check(sqlite3_bind_int64(statement, column, *number));
        } else if (const auto* text = std::get_if<std::string>(&value.held)) {
            check(sqlite3_bind_text(statement, column, text->data(), int(text->size()), nullptr));
        } else {
            check(sqlite3_bind_null(statement, column));
        }
    }
    check(sqlite3_step(statement));
    check(sqlite3_reset(statement));
}

}  // namespace gputrace::exports
