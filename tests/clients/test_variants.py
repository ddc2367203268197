"""cuGetProcAddress of NVIDIA's real driver leads to the hook of exactly the variant that it chose."""

import re
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest
from clients import ON_REAL_DRIVER
from harness import ROOT

Question = namedtuple("Question", "name version form flags")
Answer = namedtuple("Answer", "result status library symbol")
RELEASES = {10010, 11030, 11080, 12000, 12080, 13000}


def public_name(symbol):
    return symbol.partition("_")[0]


def exports(library):
    """Pairs of version and symbol, for the driver's functions."""
    table = subprocess.check_output(["objdump", "-T", library], text=True)
    return re.findall(r"\.text\s.*\s\(?(\w+)\)?\s+(cu[A-Z]\w+)$", table, re.MULTILINE)


@pytest.fixture(scope="module")
def hooked(build):
    symbols = {name for version, name in exports(build / "lib/libgputrace.so") if version == "GPUTRACE_CUDA"}
    assert {"cuInit", "cuMemAlloc_v2", "cuLaunchKernel_ptsz", "cuGetProcAddress_v2"} <= symbols
    return symbols


@pytest.fixture(scope="module")
def versions():
    """For each function, the versions at which the header has a variant, and those just before them."""
    folder = subprocess.check_output([ROOT / "scripts/cuda-include.sh"], text=True).strip()
    listed = {}
    for name, version in re.findall(r"\*PFN_(cu[^_]+)_v(\d+)", Path(folder, "cudaTypedefs.h").read_text()):
        listed.setdefault(name, set(RELEASES)).update({int(version), int(version) - 10})
    return listed


def look_up(bench, pairs, env):
    questions = bench.folder / "questions"
    questions.write_text("".join(f"{name} {version}\n" for name, version in pairs))
    with questions.open() as stdin:
        process = bench.untraced([bench.build / "clients/look_up"], env, stdin=stdin)
    assert process.returncode == 0, process.stderr
    rows = [line.split() for line in process.stdout.splitlines()]
    assert len(rows) == 6 * len(pairs)
    return {Question(row[0], *map(int, row[1:4])): Answer(*row[4:]) for row in rows}


def compare(bench, pairs):
    """Triples of the question, the answer untraced and the answer traced; and the trace."""
    trace, env = bench.new_trace(ON_REAL_DRIVER)
    untraced, traced = look_up(bench, pairs, ON_REAL_DRIVER), look_up(bench, pairs, env)
    return [(question, untraced[question], traced[question]) for question in untraced], trace


def pairs_of(names, versions):
    return [(name, version) for name in sorted(names) for version in sorted(versions.get(name, RELEASES))]


def test_each_hooked_variant_leads_to_its_own_hook(bench, hooked, versions):
    answers, _ = compare(bench, pairs_of(set(map(public_name, hooked)), versions))
    wrong = [
        (question, untraced, traced)
        for question, untraced, traced in answers
        if traced != (untraced._replace(library="libgputrace.so") if untraced.symbol in hooked else untraced)
    ]
    assert wrong == []


def test_each_hook_is_for_a_function_of_the_real_driver(hooked):
    real = {name for _, name in exports(ON_REAL_DRIVER["LD_LIBRARY_PATH"] / "libcuda.so.1")}
    assert hooked - real == set()


def test_no_variant_that_a_supported_release_gets_is_a_blind_spot(bench, hooked, versions):
    pairs = [pair for pair in pairs_of(set(map(public_name, hooked)), versions) if pair[1] >= min(RELEASES)]
    answers, trace = compare(bench, pairs)
    assert {traced.symbol for _, _, traced in answers if traced.library == "libcuda.so.1"} == set()
    assert "cuda_variants" not in trace.losses()


def test_an_unhooked_variant_is_passed_through_and_counted(bench):
    # The one with 32-bit addresses.
    answers, trace = compare(bench, [("cuMemAlloc", 2000)])
    assert {traced for _, _, traced in answers} == {Answer("0", "0", "libcuda.so.1", "cuMemAlloc")}
    assert trace.losses()["cuda_variants"] > 0


def test_other_names_get_the_drivers_own_answer(bench, hooked, versions):
    names = set(versions) - set(map(public_name, hooked)) | {"cuNoSuchFunction", "cuMemAlloc_v2", "malloc"}
    answers, trace = compare(bench, pairs_of(names, versions))
    assert [answer for answer in answers if answer[1] != answer[2]] == []
    assert "cuda_variants" not in trace.losses()


def test_the_simulated_driver_chooses_variants_as_the_real_one_does(bench, versions):
    folder = bench.build / "simulated"
    symbols = {name for _, name in exports(folder / "libcuda.so.1")}
    pairs = pairs_of(set(map(public_name, symbols)) | {"cuNoSuchFunction"}, versions)
    pairs = [pair for pair in pairs if pair[1] >= min(RELEASES)]
    real = look_up(bench, pairs, ON_REAL_DRIVER)
    ours = look_up(bench, pairs, {"LD_LIBRARY_PATH": folder})
    assert [(key, real[key], ours[key]) for key in real if real[key] != ours[key]] == []
