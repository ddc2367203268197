// Asks Graphviz's dot where boxes and arrows should go. It is given sizes only, never a name.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace gputrace::page {

// In pixels, from the top left.
struct Point {
    double x = 0;
    double y = 0;
};

struct Shapes {
    struct Arrow {
        size_t from;
        size_t to;
        Point label_size;
    };
    std::vector<Point> box_sizes;
    std::vector<Arrow> arrows;
};

struct Layout {
    struct Arrow {
        std::vector<Point> curve;  // a start, and three points for each cubic segment
        Point tip;
        Point label;
    };
    Point size;
    std::vector<Point> boxes;  // centres, as are the labels
    std::vector<Arrow> arrows;
};

// Downwards or to the right, whichever fits `room` better. Nothing if dot is absent, fails or takes too long.
std::optional<Layout> lay_out(const Shapes& shapes, Point room);

}  // namespace gputrace::page
