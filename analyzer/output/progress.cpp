#include "analyzer/output/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "analyzer/output/terminal.h"

namespace gputrace::output {
namespace {

using namespace std::chrono_literals;

// Redrawn by a thread, since the slowest steps, such as reading one library's debug information, cannot
// report on themselves.
class StatusLine {
public:
    void push(const Progress& progress) {
        const std::lock_guard lock(mutex_);
        shown_.push_back(&progress);
        if (shown_.size() != 1 || !is_terminal(STDERR_FILENO)) return;
        try {
            painter_ = std::thread(&StatusLine::paint_until_done, this);
        } catch (const std::system_error&) {
            // The job being looked at may have used up the user's threads.
            return;
        }
    }

    void pop(const Progress& progress) {
        std::unique_lock lock(mutex_);
        std::erase(shown_, &progress);
        if (!shown_.empty() || !painter_.joinable()) return;
        lock.unlock();
        emptied_.notify_one();
        painter_.join();
        erase();
    }

    void erase() {
        const std::lock_guard lock(mutex_);
        if (is_drawn_) draw("");
    }

private:
    void paint_until_done() {
        const auto began = std::chrono::steady_clock::now();
        std::unique_lock lock(mutex_);
        for (auto pause = 500ms; !emptied_.wait_for(lock, pause, [&] { return shown_.empty(); });
             pause = 100ms) {
            // A background job leaves the user's prompt alone.
            const pid_t foreground = tcgetpgrp(STDERR_FILENO);
            if (foreground >= 0 && foreground != getpgrp()) continue;
            const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
            draw(fmt::format("{} ({:.1f} s)", shown_.back()->text(), elapsed.count()));
        }
    }

    void draw(const std::string& text) {
        const std::string bytes = "\r" + text.substr(0, terminal_width(STDERR_FILENO) - 1) + "\x1b[K";
        is_drawn_ = write(STDERR_FILENO, bytes.data(), bytes.size()) > 0 && !text.empty();
    }

    std::mutex mutex_;
    std::condition_variable emptied_;
    std::vector<const Progress*> shown_;
    std::thread painter_;
    bool is_drawn_ = false;
};

StatusLine& status_line() {
    static StatusLine line;
    return line;
}

}  // namespace

Progress::Progress(std::string activity, size_t total) : activity_(std::move(activity)), total_(total) {
    status_line().push(*this);
}

Progress::~Progress() { status_line().pop(*this); }

std::string Progress::text() const {
    return total_ == 0 ? activity_ : fmt::format("{}: {} of {}", activity_, done_.load(), total_);
}

void Progress::give_way() { status_line().erase(); }

}  // namespace gputrace::output
