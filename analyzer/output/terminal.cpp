#include "analyzer/output/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "analyzer/read/settings.h"

namespace gputrace::output {
namespace {

const int kColourSlot = std::ios::xalloc();
const int kWidthSlot = std::ios::xalloc();

}  // namespace

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && read::variable("TERM") != "dumb"; }

size_t terminal_width(int descriptor) {
    winsize size{};
    return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : 80;
}

void attach(std::ostream& stream, int descriptor, Colouring colouring) {
    const bool suits = is_terminal(descriptor) && read::variable("NO_COLOR").empty();
    stream.iword(kColourSlot) =
        colouring == Colouring::always || (colouring == Colouring::automatic && suits);
    stream.iword(kWidthSlot) = isatty(descriptor) != 0 ? long(terminal_width(descriptor)) : 0;
}

bool has_colour(std::ostream& stream) { return stream.iword(kColourSlot) != 0; }

size_t width_of(std::ostream& stream) { return size_t(stream.iword(kWidthSlot)); }

}  // namespace gputrace::output
