"""Every way into CUDA is seen, and counted once. On the simulated device."""

import shutil
import subprocess

import pytest


def record(bench, *arguments, env=None):
    env = {"LD_LIBRARY_PATH": bench.build / "simulated"} | (env or {})
    command = bench.scenario("cuda_routes", *arguments)
    assert bench.untraced(command, env).returncode == 0
    return bench.record(command, env)


def client(bench, variant):
    return bench.build / f"scenarios/cuda_client{variant}.so"


@pytest.mark.parametrize(
    "route",
    [
        "dlsym_on_a_handle",
        "dlsym_in_the_global_scope",
        "proc_address_of_cuda_11",
        "proc_address_of_itself",
        "driver_entry_point",
        "runtime_by_name",
    ],
)
def test_a_function_that_is_looked_up(bench, route):
    trace = record(bench, route)
    assert [device["bytes"] for device in trace.json("leaks")["devices"]] == [1000]
    assert trace.calls()["cuMemAlloc"]["count"] == 1 and trace.losses() == {}


@pytest.mark.parametrize(
    "variants", [[""], ["_static"], ["_per_thread"], ["", "_12", "_static"], ["", "_own_copy"]], ids=str
)
def test_local_plugins_each_reach_their_own_runtime(bench, variants):
    trace = record(bench, "plugins", *(client(bench, variant) for variant in variants))
    assert [device["bytes"] for device in trace.json("leaks")["devices"]] == [1000 * len(variants)]
    calls = trace.calls()
    assert calls["cuMemAlloc"]["count"] == 2 * len(variants)
    shared = [variant for variant in variants if variant != "_static"]
    assert calls.get("cudaMalloc", {"count": 0})["count"] == 2 * len(shared)


@pytest.mark.parametrize("preload", ["{0}:{1}", "{1}:{0}"])
def test_a_preload_that_shares_the_gpu_keeps_its_say(bench, preload):
    sharing = bench.build / "scenarios/gpu_sharing.so"
    command = bench.scenario("cuda_routes", "plugins", bench.build / "scenarios/over_quota.so")
    untraced = bench.untraced(command, {"LD_PRELOAD": sharing})
    assert (untraced.returncode, untraced.stdout.split()) == (0, ["cuMemAlloc", "cudaMalloc", "cudaFree"])
    assert (
        bench.record(command, {"LD_PRELOAD": preload.format(bench.shim, sharing)}).process.stdout
        == untraced.stdout
    )


def test_a_second_copy_of_a_library_of_the_start_up_can_go_again(bench):
    original = subprocess.check_output(["gcc", "-print-file-name=libgcc_s.so.1"], text=True).strip()
    copy = shutil.copy(original, bench.folder)
    trace = record(bench, "closes_a_second_copy", copy, client(bench, ""), client(bench, "_12"))
    assert trace.calls()["cudaMalloc"]["count"] == 4


def test_choosing_between_two_runtimes_waits_for_no_constructor(bench):
    plugin = bench.build / "scenarios/warms_up_in_a_thread.so"
    assert record(bench, "plugins", client(bench, "_own_copy"), plugin).calls()["cudaMalloc"]["count"] == 3


@pytest.mark.parametrize(
    ("global_ones", "shares_a_runtime"),
    [
        ([], False),
        (["libcudart.so.13"], True),
        (["libcudart-copy.so.13", "libcudart.so.13"], False),
        (["libcudart.so.13", "libcudart-copy.so.13"], True),
    ],
)
def test_the_global_scope_comes_before_a_plugin_s_own_runtime(bench, global_ones, shares_a_runtime):
    libraries = [client(bench, ""), *global_ones, client(bench, "_own_copy")]
    env = {"LD_LIBRARY_PATH": bench.build / "simulated"}
    command = bench.scenario("cuda_routes", "plugins_beside_a_global_runtime", *libraries)
    for process in (bench.untraced(command, env), bench.record(command, env).process):
        assert process.stdout.split() == ["0", str(int(shares_a_runtime))]


def test_a_plugin_that_is_loaded_again_before_dlclose_returns(bench):
    command = bench.scenario("cuda_routes", "reloads_before_dlclose_returns", client(bench, "_own_copy"))
    preload = bench.build / "scenarios/after_closing.so"
    env = {"LD_LIBRARY_PATH": bench.build / "simulated", "LD_PRELOAD": preload}
    assert bench.untraced(command, env).stdout == "reloaded\n"
    assert (
        bench.record(command, env | {"LD_PRELOAD": f"{bench.shim}:{preload}"}).process.stdout == "reloaded\n"
    )


@pytest.mark.parametrize(
    "scenario",
    [
        "calls_again_while_a_dlclose_waits",
        "child_s_destructor_makes_many_calls",
        "keeps_its_runtime_when_another_becomes_global",
        "takes_a_global_runtime_that_came_after_its_own",
        "ignores_a_global_runtime_that_came_after_itself",
        "keeps_its_runtime_when_an_older_one_becomes_global",
        "takes_a_global_runtime_when_it_is_loaded_again",
        "takes_the_runtime_of_the_library_that_brought_it",
        "takes_the_place_of_a_plugin_with_another_runtime",
    ],
)
def test_a_plugin_is_bound_as_by_the_loader(bench, scenario):
    libraries = [bench.build / "scenarios/acts_on_unload.so", client(bench, ""), client(bench, "_own_copy")]
    libraries.append(bench.build / "scenarios/bundles_a_runtime.so")
    env = {"LD_LIBRARY_PATH": bench.build / "simulated"}
    command = bench.scenario("cuda_bindings", scenario, *libraries)
    assert bench.untraced(command, env).returncode == 0
    assert bench.record(command, env).alarms() == []


def test_a_first_call_to_a_start_up_library_waits_for_no_dlclose(bench):
    libraries = [bench.build / "scenarios/acts_on_unload.so", client(bench, "")]
    command = bench.scenario("cuda_bindings", "calls_a_start_up_library_while_a_dlclose_waits", *libraries)
    env = {"LD_PRELOAD": f"{bench.shim}:libcudart.so.13", "LD_LIBRARY_PATH": bench.build / "simulated"}
    assert bench.record(command, env).alarms() == []


def test_a_plugin_s_own_namesakes(bench):
    trace = record(bench, "beside_namesakes", bench.build / "scenarios/own_nccl.so")
    assert [device["bytes"] for device in trace.json("leaks")["devices"]] == [1000]


def test_the_per_thread_default_stream_is_told_from_the_legacy_one(bench):
    for variant, stream in [("", "0x0"), ("_per_thread", "0x2")]:
        trace = record(bench, "plugins", client(bench, variant))
        assert [event["object"] for event in trace.events("--call", "cuStreamSynchronize")] == [stream]


def test_what_is_not_understood_is_passed_through_and_counted(bench):
    trace = record(bench, "odd_driver", bench.build / "scenarios/odd_driver.so")
    assert trace.losses() == {"cuda_variants": 1, "cuda_queries": 1, "null_outputs": 1}


def test_skipping_cuda_substitutes_nothing(bench):
    assert "libgputrace" in record(bench, "whose_function").process.stdout
    skip = {"GPUTRACE_SKIP": "cuda"}
    assert "libcuda.so" in record(bench, "whose_function", env=skip).process.stdout
    trace = record(bench, "plugins", client(bench, ""), env=skip)
    assert [name for name in trace.calls() if name.startswith("cu")] == []


def test_handles_events_copies_modules_and_callbacks_are_recorded(bench):
    trace = bench.record(bench.scenario("cuda_failures", "other_calls"))
    expected = """cudnnCreate cudnnDestroy cublasLtCreate cuModuleLoadData cuLaunchKernel cudaEventCreate
        cuEventCreate cuEventSynchronize cudaMemcpy cuLaunchHostFunc cuCtxSynchronize cudaDeviceReset"""
    assert set(expected.split()) <= set(trace.calls())
    live = [site["resource"] for site in trace.json("leaks")["sites"] if site["count"]]
    assert set(live) - {"thread"} == {"cublaslt_handle", "cudnn_handle"}
