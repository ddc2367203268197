"""Colour, wrapping, the screenful, progress and suppressions."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import sys
import termios

import pytest
from harness import PATIENCE

ESCAPE = re.compile(r"\x1b\[[\d;]*[mK]")


class Terminal:
    def __init__(self, bench, *arguments, env=None, columns=80):
        self.own_end, other_end = pty.openpty()
        fcntl.ioctl(other_end, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        command = [bench.build / "bin/gputrace", *arguments]
        env = {"TERM": "xterm", "NO_COLOR": None} | (env or {})
        self.process = bench.start(command, env, stdout=other_end, stderr=other_end)
        os.close(other_end)
        self.seen = b""

    def read(self, until=None):
        # Reading fails once the other end has closed.
        with contextlib.suppress(OSError):
            while until is None or until.encode() not in self.seen:
                assert select.select([self.own_end], [], [], PATIENCE)[0]
                self.seen += os.read(self.own_end, 4096)
        return self.seen.decode()

    def screen(self):
        """What is left to see when the command has ended."""
        rows = self.read().split("\r\n")
        os.close(self.own_end)
        return "\n".join(row.rpartition("\r")[2].replace("\x1b[K", "") for row in rows)


@pytest.fixture
def inversion(bench):
    return bench.record(bench.scenario("lock_orders", "mutexes"))


def test_colour_is_for_terminals_and_changes_no_word(bench, inversion):
    piped = inversion.text("report")
    coloured = Terminal(bench, "report", inversion.path).screen()
    assert "\x1b" not in piped and coloured.startswith("\x1b[1;33mwarning:\x1b[0m")
    assert ESCAPE.sub("", coloured).split() == piped.split()
    for options, env in [
        ([], {"NO_COLOR": "1"}),
        ([], {"TERM": "dumb"}),
        (["--color=never"], {}),
        (["--json"], {}),
    ]:
        assert "\x1b" not in Terminal(bench, "report", inversion.path, *options, env=env).screen()
    forced = inversion.text("report", "--color", "always")
    assert forced != piped and ESCAPE.sub("", forced) == piped


def test_sentences_break_between_words_on_a_terminal_only(bench, inversion):
    summary = inversion.text("report").splitlines()[0]
    rows = Terminal(bench, "report", inversion.path, "--color=never", columns=50).screen().split("\n\n")[0]
    assert len(summary) > 100 and max(map(len, rows.splitlines())) <= 50
    assert rows.replace("\n  ", " ") == summary


def test_many_findings_fit_a_screen_and_none_is_lost(bench):
    lines = ["import threading"]
    for i in range(8):
        lines += [f"def fail_{i}(): 1 / 0", f"(t := threading.Thread(target=fail_{i})).start(); t.join()"]
        lines += [f"a{i}, b{i} = threading.Lock(), threading.Lock()", "both = threading.Barrier(2)"]
        for name, first, second in (("ab", "a", "b"), ("ba", "b", "a")):
            lines += [f"def {name}_{i}():", f"    with {first}{i}, {second}{i}: pass"]
        lines += [
            f"other = threading.Thread(target=lambda: (both.wait(), ba_{i}())); other.start()",
            f"ab_{i}(); both.wait(); other.join()",
        ]
    (bench.folder / "job.py").write_text("\n".join(lines))
    trace = bench.record([sys.executable, "job.py"])
    findings = trace.findings()
    brief, full = trace.text("report"), trace.text("report", "--full")
    assert len(findings) >= 8 and len(brief.splitlines()) <= 50 < len(full.splitlines())
    assert all(finding["summary"] in brief for finding in findings[:10])
    assert 1 <= brief.count("What to do") < full.count("What to do") == len(findings)


def test_progress_shows_while_work_lasts_and_is_erased(bench, inversion):
    os.mkfifo(bench.folder / "page")
    terminal = Terminal(bench, "report", inversion.path, "--html", "page")
    assert "Drawing the page" in terminal.read(until="Drawing the page")
    assert (bench.folder / "page").read_bytes().endswith(b"</html>\n")
    assert ESCAPE.sub("", terminal.screen()).split() == inversion.text("report").split()


def with_suppressions(trace, text, *options):
    (trace.bench.folder / "known.txt").write_text(text)
    return trace.bench.gputrace("report", "--suppressions", "known.txt", trace.path, *options)


def test_a_suppression_needs_both_its_kind_and_its_place(inversion):
    frame = next(
        f for f in inversion.alarm()["culprits"][0]["stack"] if f["file"].endswith("lock_orders.cpp")
    )
    for line, status in [
        ("lock-order-inversion", 0),
        ("lock-*: scenarios/lock_orders.cpp", 0),
        (f"  * : lock_orders.cpp:{frame['line']} \r", 0),
        ("*: lock_orders", 0),
        ("deadlock: lock_orders.cpp", 1),
        ("*: orders.cpp", 1),
        ("*: lock_orders.cpp:1", 1),
        ("# lock-order-inversion", 1),
    ]:
        assert with_suppressions(inversion, line).returncode == status, line


def test_suggested_suppressions_pass_this_job_and_say_so_but_not_another(bench, inversion):
    suggested = inversion.text("report", "--suggest-suppressions") + "deadlock\n"
    result = with_suppressions(inversion, suggested, "--full")
    assert result.returncode == 0 and "Suppressed by known.txt:2: lock-order-inversion" in result.stdout
    assert result.stderr == "gputrace: known.txt:3 matched nothing\n"
    document = json.loads(with_suppressions(inversion, suggested, "--json").stdout)
    assert document["suppressed"] == [inversion.alarm() | {"suppressed_by": "known.txt:2"}]
    env = {"GPUTRACE_SUPPRESSIONS": "known.txt"}
    assert bench.gputrace("report", inversion.path, env=env).returncode == 0
    other = bench.record(bench.scenario("leaks", "device_memory"))
    assert bench.gputrace("report", other.path, env=env).returncode == 1


def test_a_bad_suppression_file_is_refused(bench, inversion):
    for line in ("deadlock refill", "deadlock:", ": refill", "Deadlock"):
        result = with_suppressions(inversion, f"\n{line}\n")
        assert (result.returncode, result.stdout) == (2, "") and "known.txt:2: expected" in result.stderr
    for name, reason in [("missing", "No such file"), (".", "directory")]:
        result = bench.gputrace("report", inversion.path, "--suppressions", name)
        assert result.returncode == 2 and reason in result.stderr
