// Boxes and labelled arrows, each with the stacks behind it.
#pragma once

#include <string>
#include <vector>

#include "analyzer/page/cast.h"
#include "analyzer/page/stack_table.h"

namespace gputrace::page {

struct Exhibit {
    std::string caption;
    const Stack* stack;
};

struct Diagram {
    struct Box {
        std::string title;
        std::string detail;
        const Stack* place = nullptr;  // its call site is shown in the box
        Mark mark = Mark::none;
        bool is_on_cycle = false;
        std::vector<Exhibit> exhibits = {};
        std::vector<std::string> alike = {};  // titles of the boxes that it also stands for
    };
    struct Arrow {
        size_t from;
        size_t to;
        std::string label;
        bool is_highlighted = false;
        bool is_inferred = false;  // from a finding, rather than from a recorded wait
        std::vector<Exhibit> exhibits = {};
    };

    std::vector<Box> boxes;
    std::vector<Arrow> arrows;
};

// Laid out, if Graphviz is there to do it.
Json json_of(const Diagram& diagram, StackTable& stacks);

}  // namespace gputrace::page
