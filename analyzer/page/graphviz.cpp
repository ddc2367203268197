#include "analyzer/page/graphviz.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

namespace gputrace::page {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 10s;
constexpr double kPointsPerInch = 72;

// Files rather than pipes, so that neither side can block the other.
class MemoryFile {
public:
    MemoryFile() = default;
    MemoryFile(const MemoryFile&) = delete;
    MemoryFile& operator=(const MemoryFile&) = delete;
    ~MemoryFile() { close(descriptor_); }

    int descriptor() const { return descriptor_; }
    bool put(const std::string& text) const {
        return pwrite(descriptor_, text.data(), text.size(), 0) == ssize_t(text.size());
    }
    std::string contents() const {
        std::string text(size_t(std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0)), '\0');
        text.resize(size_t(std::max<ssize_t>(pread(descriptor_, text.data(), text.size(), 0), 0)));
        return text;
    }

private:
    int descriptor_ = memfd_create("graph", MFD_CLOEXEC);
};

// What it printed, which is nothing or a fragment if it failed.
std::string run_dot(const std::string& graph) {
    const MemoryFile input;
    const MemoryFile output;
    if (!input.put(graph)) return "";
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    char program[] = "dot";
    char format[] = "-Tjson0";
    char* const arguments[] = {program, format, nullptr};
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, program, &actions, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) return "";
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (waitpid(pid, nullptr, WNOHANG) == 0) {
        if (std::chrono::steady_clock::now() > deadline) kill(pid, SIGKILL);
        std::this_thread::sleep_for(2ms);
    }
    return output.contents();
}

std::string graph_of(const Shapes& shapes, const char* direction) {
    std::string graph = fmt::format(
        "digraph {{ rankdir={}; nodesep=0.4; ranksep=0.35; node [shape=box, fixedsize=true, label=\"\"];\n",
        direction);
    for (size_t i = 0; i < shapes.box_sizes.size(); ++i) {
        const Point size = shapes.box_sizes[i];
        graph += fmt::format("{} [width={:.3f}, height={:.3f}];\n", i, size.x / kPointsPerInch,
                             size.y / kPointsPerInch);
    }
    for (size_t i = 0; i < shapes.arrows.size(); ++i) {
        const Shapes::Arrow& arrow = shapes.arrows[i];
        graph += fmt::format(
            "{} -> {} [id={}, label=<<table fixedsize=\"true\" width=\"{:.0f}\" height=\"{:.0f}\">"
            "<tr><td></td></tr></table>>];\n",
            arrow.from, arrow.to, i, arrow.label_size.x, arrow.label_size.y);
    }
    return graph + "}\n";
}

// "e,10,20 30,40": the "e," that marks an arrow's tip is skipped.
std::vector<Point> points_in(std::string text) {
    if (text.starts_with("e,")) text.erase(0, 2);
    std::ranges::replace(text, ',', ' ');
    std::istringstream numbers(text);
    std::vector<Point> points;
    for (Point point; numbers >> point.x >> point.y;) points.push_back(point);
    return points;
}

std::optional<Layout> lay_out_towards(const Shapes& shapes, const char* direction) {
    try {
        const auto answer = nlohmann::json::parse(run_dot(graph_of(shapes, direction)));
        Layout layout{points_in(answer.at("bb")).at(1), std::vector<Point>(shapes.box_sizes.size()),
                      std::vector<Layout::Arrow>(shapes.arrows.size())};
        const auto upright = [&](const std::string& text) {
            std::vector<Point> points = points_in(text);
            for (Point& point : points) point.y = layout.size.y - point.y;
            return points;
        };
        for (const auto& node : answer.at("objects"))
            layout.boxes.at(std::stoul(node.at("name").get<std::string>())) = upright(node.at("pos")).at(0);
        for (const auto& edge : answer.at("edges")) {
            Layout::Arrow& arrow = layout.arrows.at(std::stoul(edge.at("id").get<std::string>()));
            arrow.curve = upright(edge.at("pos"));
            arrow.tip = arrow.curve.at(0);
            arrow.curve.erase(arrow.curve.begin());
            arrow.label = upright(edge.at("lp")).at(0);
        }
        const auto is_whole = [](const Layout::Arrow& arrow) { return arrow.curve.size() % 3 == 1; };
        return std::ranges::all_of(layout.arrows, is_whole) ? std::optional(layout) : std::nullopt;
    } catch (const std::exception&) {
        return std::nullopt;
    }
}

}  // namespace

std::optional<Layout> lay_out(const Shapes& shapes, Point room) {
    // Width counts for more, since a page scrolls down more readily than sideways.
    const auto excess = [&](const Layout& layout) {
        const double wide = std::max(layout.size.x / room.x, 1.0);
        return wide * wide * wide * std::max(layout.size.y / room.y, 1.0);
    };
    std::optional<Layout> across = lay_out_towards(shapes, "LR");
    if (!across || excess(*across) <= 1) return across;
    std::optional<Layout> down = lay_out_towards(shapes, "TB");
    return down && excess(*down) < excess(*across) ? down : across;
}

}  // namespace gputrace::page
