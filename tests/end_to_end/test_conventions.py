"""What programs and other tools take for granted of the process's layout, and of libc's symbols."""

import pytest


@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize("place", [0, 1])
def test_the_environment_s_strings_still_follow_the_arguments(bench, is_relative, place):
    folder = bench.folder / "trace"
    variables = [f"LD_PRELOAD={bench.shim}", "GPUTRACE_RUN=not/a/name", "LAST=1"]
    variables.insert(place, f"GPUTRACE_DIR={folder.name if is_relative else folder}")
    process = bench.untraced(
        ["env", "-i", *variables, *bench.scenario("conventions", "measures_room_for_a_title")]
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, f"{folder}\n", "")


@pytest.mark.parametrize(
    ("scenario", "plugin"),
    [
        ("walks_to_the_auxiliary_vector", None),
        ("compares_the_two_names_of_mmap", None),
        ("computes_across_an_allocation_of_tls", "tls_descriptor"),
        ("waits_in_a_library_without_versions", "unversioned"),
    ],
)
@pytest.mark.parametrize("heap", [None, 1])
def test_same_as_untraced(bench, scenario, plugin, heap):
    command = bench.scenario("conventions", scenario, bench.build / f"scenarios/{plugin}.so")
    assert bench.untraced(command).returncode == 0
    assert bench.record(command, {"GPUTRACE_HEAP": heap}).process.stderr == ""


def test_a_later_preload_s_wrappers_are_called(bench):
    preload = f"{bench.shim}:{bench.build / 'scenarios/wrappers.so'}"
    trace = bench.record(bench.scenario("conventions", "calls_what_is_wrapped"), {"LD_PRELOAD": preload})
    assert trace.process.stdout.split() == ["shm_open", "vfork", "execv", "execvp"]
    assert list(trace.path.glob("*/monitor-claim-*"))
