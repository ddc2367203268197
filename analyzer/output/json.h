// The pieces that the commands' JSON has in common. docs/json.md describes them.
#pragma once

#include <nlohmann/json.hpp>
#include <ostream>

#include "analyzer/model/run.h"

namespace gputrace::output {

using Json = nlohmann::ordered_json;

Json json_of(const Stack& stack);

// As hexadecimal text, since many JSON readers keep only 53 bits of a number.
std::string json_address(uint64_t address);

// On one line, in ASCII.
void write_json_line(std::ostream& stream, const Json& value);

// Adds the schema's number, the run and its blind spots to `body`.
void write_document(std::ostream& stream, const Run& run, const Json& body);

}  // namespace gputrace::output
