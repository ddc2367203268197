// The pieces that the commands' JSON has in common. docs/json.md describes them.
#pragma once

#include <nlohmann/json.hpp>
#include <ostream>

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/run.h"

namespace gputrace::output {

using Json = nlohmann::ordered_json;

Json json_of(const Stack& stack);
Json json_of(const Ending& ending);
Json json_of(const Finding& finding);

// As hexadecimal text, since many JSON readers keep only 53 bits of a number.
std::string json_address(uint64_t address);

// On one line, in ASCII.
void write_json_line(std::ostream& stream, const Json& value);

// Adds the schema's number to `body`.
void write_document(std::ostream& stream, const Json& body);

// Adds the schema's number, the run and its blind spots to `body`.
void write_document(std::ostream& stream, const Run& run, const Json& body);

}  // namespace gputrace::output
