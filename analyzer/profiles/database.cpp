#include "analyzer/profiles/database.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <cctype>

#include "analyzer/read/input_error.h"

namespace gputrace::profiles {
namespace {

// `immutable` keeps SQLite from locking it, and from making a journal or an index of one beside it.
std::string uri_of(const std::filesystem::path& path) {
    std::string uri = "file://";
    for (const char c : std::filesystem::absolute(path).string())
        uri += c == '/' || std::isalnum(uint8_t(c)) != 0 ? std::string(1, c)
                                                         : fmt::format("%{:02X}", uint8_t(c));
    return uri + "?mode=ro&immutable=1";
}

}  // namespace

int64_t Row::number(int column) const { return sqlite3_column_int64(statement_, column); }

std::string Row::text(int column) const {
    const unsigned char* text = sqlite3_column_text(statement_, column);
    return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

Database::Database(const std::filesystem::path& path, std::string name)
    : name_(std::move(name)), connection_(nullptr, sqlite3_close) {
    sqlite3* opened = nullptr;
    const int result =
        sqlite3_open_v2(uri_of(path).c_str(), &opened, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, nullptr);
    connection_.reset(opened);
    if (result != SQLITE_OK) fail();
    for_each_row("PRAGMA trusted_schema = OFF", [](const Row&) {});
    for_each_row("PRAGMA cell_size_check = ON", [](const Row&) {});
}

void Database::fail() const {
    const int code = sqlite3_errcode(connection_.get());
    const char* state = code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? "is a damaged database"
                        : code == SQLITE_ERROR ? "has tables of a form that is not known"
                                               : "cannot be read";
    throw InputError(fmt::format("{} {}: {}", name_, state, sqlite3_errmsg(connection_.get())));
}

bool Database::has_table(const std::string& table) const {
    bool found = false;
    for_each_row("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0",
                 [&](const Row& row) { found = found || row.text(0) == table; });
    return found;
}

void Database::for_each_row(const std::string& query, const std::function<void(const Row&)>& visit) const {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), query.c_str(), -1, &prepared, nullptr) != SQLITE_OK) fail();
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
    int result = SQLITE_OK;
    while ((result = sqlite3_step(prepared)) == SQLITE_ROW) visit(Row(prepared));
    if (result != SQLITE_DONE) fail();
}

}  // namespace gputrace::profiles
