// Which words of another process's memory are a Python object's own state. Its neighbours, its count of
// references and the collector's links change with whatever any thread does.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "analyzer/monitor/python_reader.h"

namespace gputrace::monitor {

class PythonObjects {
public:
    struct Words {
        uint64_t address;
        size_t count;
        bool is_followed = true;  // to what they point to
    };

    PythonObjects(const Remote& memory, const PythonReader& reader);

    // Empty if what is at `address` has been freed, never changes, or says nothing of progress.
    std::vector<Words> state_of(uint64_t address);

    // A number or a text, which changes by being replaced.
    bool is_value(uint64_t address);

    // For an int or a float.
    bool is_negative(uint64_t address);

    // Empty, or 0, if it is no object.
    std::string_view type_name(uint64_t address);
    uint64_t size_of(uint64_t address);

    // The items of a container, or the words of anything else that may lead to data.
    std::vector<uint64_t> referents_of(uint64_t address);

private:
    struct Type {
        std::string name;
        uint64_t flags;
        uint64_t size;
        uint64_t item_size;
    };

    const Type* type_of(uint64_t address);
    bool has_been_freed(uint64_t address) const;
    Words buffer_at(uint64_t address);
    Words body_of(uint64_t address, const Type& type) const;
    std::vector<Words> state_of_dict(uint64_t address, bool is_followed) const;
    std::vector<Words> state_of_deque(uint64_t address) const;
    std::vector<Words> state_of_list(uint64_t address) const;

    const Remote& memory_;
    const PythonReader& reader_;
    uint64_t type_of_types_;
    std::map<uint64_t, std::optional<Type>> types_;
};

// Visits each object once, and a few thousand at most.
class ObjectSearch {
public:
    // It does not go on through objects of the type `last`.
    ObjectSearch(PythonObjects& objects, std::string_view last) : objects_(objects), last_(last) {}

    // Those that it has not visited before, nearest first.
    std::vector<uint64_t> within(int steps, std::vector<uint64_t> roots);

private:
    PythonObjects& objects_;
    std::string_view last_;
    std::set<uint64_t> visited_;
};

}  // namespace gputrace::monitor
