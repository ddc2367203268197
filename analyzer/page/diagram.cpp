#include "analyzer/page/diagram.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "analyzer/model/wording.h"
#include "analyzer/output/source.h"
#include "analyzer/output/text.h"
#include "analyzer/page/graphviz.h"

namespace gputrace::page {
namespace {

// These go with the rules for .box and .label in assets/page.css. The reader's font is unknown, so a
// character is taken to be a wide one, and what still does not fit is clipped.
constexpr double kCharacter = 6.9;
constexpr double kLine = 17;
constexpr double kPadding = 12;
constexpr size_t kBoxColumns = 40;
constexpr size_t kBadgeColumns = 10;
constexpr size_t kLabelColumns = 26;
constexpr size_t kLongestText = 110;
constexpr Point kRoom{880, 400};

size_t in_bold(size_t columns) { return (columns * 7 + 5) / 6; }

// In columns and rows, once wrapped.
Point extent_of(const std::string& text, size_t columns) {
    size_t widest = 0;
    size_t rows = 0;
    std::istringstream words(output::printable(text));
    size_t column = columns;
    for (std::string word; words >> word;) {
        const bool fits = column + 1 + word.size() <= columns;
        column = fits ? column + 1 + word.size() : (word.size() - 1) % columns + 1;
        rows += fits ? 0 : (word.size() - 1) / columns + 1;
        widest = std::max({widest, column, std::min(word.size(), columns)});
    }
    return {double(widest), double(rows)};
}

Json json_of(const std::vector<Exhibit>& exhibits, StackTable& stacks) {
    Json list = Json::array();
    for (const Exhibit& exhibit : exhibits) list.push_back(stacks.exhibit(exhibit.caption, *exhibit.stack));
    return list;
}

Json json_of(Point point) { return Json::array({std::lround(point.x), std::lround(point.y)}); }

Point add_box(const Diagram::Box& box, StackTable& stacks, Json& boxes) {
    const Frame* site = box.place != nullptr ? box.place->call_site() : nullptr;
    const std::string place = site != nullptr ? wording::place(*box.place) : "";
    const std::vector<std::string> lines = site != nullptr && !site->is_in_library()
                                               ? output::excerpt_of(*site, 0).lines
                                               : std::vector<std::string>{};
    const std::string title = output::shortened(box.title, kLongestText) +
                              (box.alike.empty() ? "" : fmt::format(" and {} more", box.alike.size()));
    const std::string detail = output::shortened(box.detail, kLongestText);
    const bool has_badge = box.is_on_cycle || box.mark != Mark::none;
    const size_t badge = has_badge ? kBadgeColumns : 0;
    const size_t longest = std::max({in_bold(title.size()) + badge, detail.size(), in_bold(place.size()),
                                     lines.empty() ? 0 : kBoxColumns});
    const size_t columns = std::clamp<size_t>(longest + 1, 16, kBoxColumns);
    const double rows = extent_of(title, (columns - badge) * 6 / 7).y + extent_of(detail, columns).y +
                        (place.empty() ? 0 : 1) + double(lines.size());
    const Point size{double(columns) * kCharacter + 2 * kPadding, rows * kLine + 2 * kPadding};
    boxes.push_back({{"title", title},
                     {"detail", detail},
                     {"place", place},
                     {"code", lines.empty() ? "" : lines[0]},
                     {"mark", name_of(box.mark)},
                     {"on_cycle", box.is_on_cycle},
                     {"alike", wording::listed(box.alike)},
                     {"exhibits", json_of(box.exhibits, stacks)},
                     {"size", json_of(size)}});
    return size;
}

Point add_arrow(const Diagram::Arrow& arrow, StackTable& stacks, Json& arrows) {
    const std::string label = output::shortened(arrow.label, kLongestText);
    const Point extent = extent_of(label, kLabelColumns);
    const Point size{double(in_bold(size_t(extent.x))) * kCharacter + kPadding,
                     extent.y * kLine + kPadding / 2};
    arrows.push_back({{"from", arrow.from},
                      {"to", arrow.to},
                      {"label", label},
                      {"highlighted", arrow.is_highlighted},
                      {"inferred", arrow.is_inferred},
                      {"exhibits", json_of(arrow.exhibits, stacks)},
                      {"size", json_of(size)}});
    return size;
}

}  // namespace

Json json_of(const Diagram& diagram, StackTable& stacks) {
    Json boxes = Json::array();
    Json arrows = Json::array();
    Shapes shapes;
    for (const Diagram::Box& box : diagram.boxes) shapes.box_sizes.push_back(add_box(box, stacks, boxes));
    for (const Diagram::Arrow& arrow : diagram.arrows)
        shapes.arrows.push_back({arrow.from, arrow.to, add_arrow(arrow, stacks, arrows)});
    const std::optional<Layout> layout = arrows.empty() ? std::nullopt : lay_out(shapes, kRoom);
    if (layout) {
        for (size_t i = 0; i < boxes.size(); ++i) boxes[i]["at"] = json_of(layout->boxes[i]);
        for (size_t i = 0; i < arrows.size(); ++i) {
            const Layout::Arrow& arrow = layout->arrows[i];
            arrows[i].update({{"at", json_of(arrow.label)}, {"tip", json_of(arrow.tip)}});
            for (const Point point : arrow.curve) arrows[i]["curve"].push_back(json_of(point));
        }
    }
    return {{"boxes", boxes}, {"arrows", arrows}, {"size", layout ? json_of(layout->size) : Json()}};
}

}  // namespace gputrace::page
