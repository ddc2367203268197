"""Jobs of four ranks on the simulated NCCL. Rank 2 is the odd one."""

import json
import re
import signal
import sys

import pytest
import watched
from harness import ROOT, functions


def settings(bench):
    return {"GPUTRACE_STALL": 0.5, "TMPDIR": bench.folder, "SIMULATED_CUDA_DEVICES": 4}


def record_hang(bench, scenario, *arguments, says):
    """Kills the job once the monitor's verdict says so."""
    command = bench.scenario("ranks", scenario, 4, *arguments)
    return bench.record_until(
        command, lambda trace: says in watched.text_of(trace, "verdict-*.txt"), settings(bench)
    )


def hang(bench, scenario, *arguments, says):
    """The one alarm, as the dead job's trace gives it."""
    finding = record_hang(bench, scenario, *arguments, says=says).alarm()
    assert says in finding["summary"]
    assert finding["severity"] == "error"
    return finding


def test_a_rank_that_skips_is_blamed_long_after_the_rings_have_wrapped(bench):
    finding = hang(bench, "skips_after_many_steps", 1500, says="Ranks 0, 1 and 3 wait in all-reduce 1,501")
    assert finding["kind"] == "rank-absent"
    assert "rank 2 never entered it" in finding["summary"]
    assert "wait_for_a_batch" in functions(*finding["culprits"])
    assert "average_gradients" in functions(*finding["victims"]) - functions(*finding["culprits"])


@pytest.mark.parametrize(
    ("scenario", "says", "culprit"),
    [
        ("runs_out_of_data", "exited with status 0", None),
        ("dies", "SIGKILL", None),
        ("skips_after_an_abort", "rank 2 never entered it", "wait_for_a_batch"),
        ("leaves_a_group_open", "group that it never ended", "average_gradients"),
        ("deadlocks_locally", "Deadlock", "take_both"),
        ("loses_its_worker", "SIGKILL", None),
        ("thread_skips", "rank 2 never entered it", "wait_for_a_batch"),
        ("thread_skips_while_another_synchronizes", "rank 2 never entered it", "enqueue_steps"),
        ("one_thread_skips_a_device", "rank 2 never entered it", "one_thread_skips_a_device"),
    ],
)
def test_one_finding_runs_from_the_waiting_ranks_to_the_cause(bench, scenario, says, culprit):
    def is_there(trace):
        # A rank that is killed just before all the others is no finding.
        summaries = (
            [finding["summary"] for finding in trace.alarms()] if any(trace.path.glob("*/verdict-*")) else []
        )
        return any(
            says in text and text.startswith("Ranks 0, 1 and 3 wait in all-reduce 6") for text in summaries
        )

    finding = bench.record_until(bench.scenario("ranks", scenario, 4), is_there, settings(bench)).alarm()
    assert finding["kind"] == "rank-absent"
    assert says in finding["summary"]
    assert "rank 2 never entered it" in finding["summary"]
    assert culprit is None or culprit in functions(*finding["culprits"])


@pytest.mark.parametrize(
    ("scenario", "says"),
    [("exchanges_under_a_mutex", "Deadlock"), ("exchanges_under_a_file_lock", "keeps")],
)
def test_a_rank_that_takes_a_lock_into_a_collective_is_blamed_without_nccl(bench, scenario, says):
    finding = hang(bench, scenario, says=says)
    assert "exchange_halos" in functions(*finding["culprits"]) and "while holding" in finding["advice"]
    assert any("waits in MPI_Recv" in culprit["role"] for culprit in finding["culprits"])


@pytest.mark.parametrize(
    ("scenario", "says", "culprit"),
    [
        ("skips_after_a_subgroup_timed_out", "wait in all-reduce 47", "wait_for_a_batch"),
        ("skips_after_a_rank_was_left_out", "wait in all-reduce 41", "wait_for_a_batch"),
        ("destroys_a_subgroup_unused", "Rank 2 destroyed the communicator", "leave_early"),
    ],
)
def test_a_communicator_that_was_given_up(bench, scenario, says, culprit):
    finding = hang(bench, scenario, says=says)
    assert finding["kind"] == "rank-absent" and "rank 2 never entered it" in finding["summary"]
    assert culprit in functions(*finding["culprits"])


def test_a_last_checkpoint_in_a_subgroup_is_no_recovery(bench):
    finding = hang(bench, "skips_and_a_pair_saves", says="ranks 2 and 3 never entered it")
    assert finding["kind"] == "rank-absent" and "wait_for_a_batch" in functions(*finding["culprits"])


def test_old_communicators_make_way_at_other_moments_in_each_rank(bench):
    trace = record_hang(bench, "skips_after_many_communicators", 8150, says="wait in all-reduce 6 of")
    assert 0 < trace.losses()["old_communicators"] < 4 * 500
    finding = trace.alarm()
    assert finding["severity"] == "error" and "wait in all-reduce 6 of" in finding["summary"]
    assert finding["kind"] == "rank-absent" and "wait_for_a_batch" in functions(*finding["culprits"])


@pytest.mark.parametrize("scenario", ["never_initializes", "never_initializes_in_the_background"])
def test_a_rank_that_never_initializes(bench, scenario):
    finding = hang(bench, scenario, says="Ranks 0, 1 and 3 wait in the creation of a communicator of 4 ranks")
    assert "rank 2 never began it" in finding["summary"]
    assert "wait_for_a_batch" in functions(*finding["culprits"])


def test_a_heartbeat_does_not_excuse_a_rank(bench):
    assert hang(bench, "skips_beside_a_heartbeat", says="rank 2 never entered it")["kind"] == "rank-absent"


def test_a_chain_of_waits_ends_at_the_rank_that_waits_for_none(bench):
    finding = hang(bench, "skips_in_a_split", says="Ranks 1 and 3 wait in turn")
    assert finding["summary"].startswith("Rank 0 waits in all-reduce 1 of the communicator of ranks 0 and 2")
    assert len(finding["culprits"]) == 1
    assert "wait_for_a_batch" in functions(*finding["culprits"])


def test_a_shrunk_communicator_keeps_the_job_s_rank_numbers(bench):
    assert bench.record(bench.scenario("ranks", "shrinks", 4, 0), settings(bench)).alarms() == []
    finding = hang(bench, "shrinks", 1, says="Ranks 1 and 3 wait in all-reduce 3")
    assert "rank 2 never entered it" in finding["summary"]


def test_a_pipeline_stage_that_does_not_send(bench):
    finding = hang(bench, "pipeline_stage_stops", says="rank 2 never issued the matching send")
    assert finding["summary"].startswith("Rank 3 waits in receive 1 from rank 2")


def test_a_rank_that_is_queued_behind_another_waits_in_turn(bench):
    finding = hang(bench, "pipeline_backs_up", 1, says="Rank 0 waits in turn")
    assert [culprit["ranks"] for culprit in finding["culprits"]] == [[2]]
    trace, process = watched.start(bench, bench.scenario("ranks", "pipeline_backs_up", 4, 0), settings(bench))
    bench.await_trace(trace, process, lambda live: "Rank 0 waits in turn" in live.findings()[0]["summary"])
    assert watched.end(bench, trace, process).alarms() == []


@pytest.mark.parametrize(
    ("scenario", "kind", "says", "culprit"),
    [
        ("sends_unasked", "collective-order", "rank 2 waits in send 1 to rank 3", "send_forward"),
        ("makes_an_extra_call", "rank-absent", "Rank 2 issued all-reduce 6 in", "evaluate"),
        ("skips_a_batch_that_does_not_fit", "rank-absent", "had run out of GPU memory", "fits_on_device"),
        ("others_poll", "rank-absent", "Ranks 0, 1 and 3 wait in all-reduce 6", "wait_for_a_batch"),
        ("each_has_its_own_id", "collective-mismatch", "with 4 different ids", None),
        ("has_another_size", "collective-mismatch", "asked for 4 and rank 2 asked for 5", None),
    ],
)
def test_the_cause_is_named(bench, scenario, kind, says, culprit):
    finding = hang(bench, scenario, says=says)
    assert finding["kind"] == kind
    assert culprit is None or culprit in functions(*finding["culprits"])


@pytest.mark.parametrize(
    ("scenario", "issued", "culprit"),
    [
        ("other_operation", "an all-gather of 1,024 float32", "gather_metrics"),
        ("other_count", "an all-reduce of 1,000 float32", "reduce_something_else"),
        ("other_type", "an all-reduce of 1,024 bfloat16", "reduce_something_else"),
    ],
)
def test_a_mismatch_blames_the_minority(bench, scenario, issued, culprit):
    finding = hang(bench, scenario, says="ranks 0, 1 and 3 issued an all-reduce of 1,024 float32")
    assert finding["kind"] == "collective-mismatch"
    assert finding["summary"].startswith(f"Ranks disagree at collective 6: rank 2 issued {issued}")
    assert culprit in functions(*finding["culprits"])
    assert "average_gradients" not in functions(*finding["culprits"])


@pytest.mark.parametrize("host_waits_between", [0, 1])
def test_communicators_in_opposite_orders(bench, host_waits_between):
    finding = hang(bench, "opposite_orders", host_waits_between, says="; ranks 0, 1 and 3")
    assert finding["kind"] == "collective-order"
    assert finding["summary"].startswith("Ranks wait for each other: rank 2")
    assert {"reduce_activations", "reduce_loss"} <= functions(*finding["culprits"])


def test_a_ring_in_which_all_send_first(bench):
    finding = hang(bench, "all_send_first", says="in a cycle of 4")
    assert "send_forward" in functions(*finding["culprits"])


def test_ranks_that_all_receive_first_are_all_blamed(bench):
    finding = hang(bench, "all_receive_first", says="every rank receives first")
    (culprit,) = finding["culprits"]
    assert "exchange_halos" in functions(culprit)


def test_ranks_that_receive_first_in_different_places_are_told_to_send(bench):
    finding = hang(bench, "all_receive_first_in_two_places", says="every rank receives first")
    assert {"exchange_halos", "await_gradients"} <= functions(*finding["culprits"])


def test_a_dead_thread_is_found_in_a_rank_that_the_launcher_is_not_waiting_for(bench):
    trace = watched.record_stall(bench, watched.python_job("later_rank_loses_its_producer"))
    finding = trace.alarm()
    assert "died of ValueError" in finding["summary"]
    assert "produce_until_error" in functions(*finding["culprits"])


def test_the_exception_of_a_rank_s_thread_is_part_of_the_hang(bench):
    command = [sys.executable, "-B", ROOT / "tests/scenarios/python/rank_threads.py", "one_raises"]
    trace = watched.record_stall(
        bench, command, settings(bench) | {"LD_LIBRARY_PATH": bench.build / "simulated"}
    )
    watched.check(trace, "rank-absent", ["load_batch"], "corrupt record")


def test_the_ranks_that_time_out_are_not_blamed(bench):
    finding = bench.record(bench.scenario("ranks", "others_time_out", 4), settings(bench)).alarm()
    assert finding["summary"].startswith("Ranks 0, 1 and 3 timed out in all-reduce 6")
    assert "rank 2 never entered it" in finding["summary"]


def test_a_persistent_straggler_is_a_note(bench):
    trace = bench.record(bench.scenario("ranks", "straggles", 4), {"TMPDIR": bench.folder})
    assert [(f["kind"], f["severity"], f["summary"][:6]) for f in trace.findings()] == [
        ("straggler", "note", "Rank 2")
    ]


def test_a_healthy_job_is_silent_and_counted(bench):
    trace = bench.record(bench.scenario("ranks", "healthy", 4), {"TMPDIR": bench.folder})
    assert trace.alarms() == []
    calls = trace.calls()
    assert calls["ncclAllReduce"]["count"] == 4 * 606 + 3
    assert (calls["ncclBroadcast"]["errors"], calls["ncclGroupEnd"]["count"]) == (1, 8)
    assert "collectives" not in trace.losses()
    assert "replayed from graphs" in trace.text("report")


@pytest.mark.parametrize("scenario", ["checkpoints", "trains_for_ever", "pairs_are_created_slowly"])
def test_a_job_that_is_killed_while_working_gets_no_alarm(bench, scenario):
    trace = bench.record_until_ready(bench.scenario("ranks", scenario, 4), settings(bench), then=1.5)
    assert trace.alarms() == []


def test_the_later_of_two_snapshots_counts_if_nothing_moved_between_them(bench):
    """A kill just after a snapshot leaves the monitor no time to drop the one before."""
    trace = watched.record_stall(bench, bench.scenario("ranks", "skips", 4), settings(bench))
    (journal_file,) = trace.path.glob("*/monitor-*.json")
    journal = json.loads(journal_file.read_text())
    latest = max(trace.path.glob("*/snapshot-*.json"), key=lambda file: file.stat().st_mtime_ns)
    earlier = json.loads(latest.read_text()) | {"quiet_since": 0}
    earlier["time"] -= 1
    for process in earlier["processes"]:
        if "wait_for_a_batch" in str(process):
            process["threads"][0]["activity"] = "computing"
    latest.with_name(re.sub(r"\d+\.json", "0.json", latest.name)).write_text(json.dumps(earlier))
    first = journal["processes"][0]
    first["wait_status"] = signal.SIGKILL
    moved = [[trace.json("stats")["run"]["processes"][0]["pid"], first["ended"]]]
    journal["looks"].insert(0, {"number": 0, "progress": 0, "moved": moved})
    journal_file.write_text(json.dumps(journal))
    assert "rank 2 never entered it" in trace.alarm()["summary"]


@pytest.mark.parametrize(
    ("scenario", "milliseconds"),
    [("sleeps_for_milliseconds", 1800), ("sleeps_once_for_milliseconds", 30_000)],
)
def test_a_rank_that_sleeps_in_a_loop_or_for_long_is_absent(bench, scenario, milliseconds):
    assert hang(bench, scenario, milliseconds, says="rank 2 never entered it")["kind"] == "rank-absent"


def test_ranks_that_go_on_and_finish_were_not_replaced(bench):
    trace = bench.record(bench.scenario("ranks", "sleeps_once_for_milliseconds", 4, 5000), settings(bench))
    assert trace.alarms() == []


def test_one_short_sleep_is_no_error_where_the_job_has_not_stalled(bench):
    command = bench.scenario("ranks", "sleeps_once_beside_a_heartbeat", 4, 7500)
    trace, process = watched.start(bench, command, settings(bench) | {"GPUTRACE_STALL": 2})
    watched.await_true(lambda: "snapshot 1 taken" in watched.text_of(trace, "monitor-*.log"))
    assert watched.end(bench, trace, process).alarms() == []


@pytest.mark.parametrize("scenario", ["sleeps_once_for_milliseconds", "awaits_a_child_that_sleeps"])
def test_a_rank_in_one_short_sleep_is_only_awaited(bench, scenario):
    command = bench.scenario("ranks", scenario, 4, 7500)
    trace, process = watched.start(bench, command, settings(bench) | {"GPUTRACE_STALL": 2})
    watched.await_true(lambda: watched.text_of(trace, "verdict-*.txt"))
    assert "rank 2 has not yet entered it" in watched.text_of(trace, "verdict-*.txt")
    assert watched.end(bench, trace, process).alarms() == []
