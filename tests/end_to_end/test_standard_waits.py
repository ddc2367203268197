"""Hangs in the C++ library's waits, and in loops of waits that time out."""

import pytest
from watched import check, record_stall


@pytest.mark.parametrize(
    ("scenario", "kind", "severity", "culprits", "says"),
    [
        ("times_out_after_the_producer", "signaller-gone", "warning", ["change_queue"], "condition variable"),
        ("times_out_holding_the_task_s_lock", "deadlock", "warning", ["warm_up"], "holding mutex"),
        ("task_awaits_a_leaked_slot", "standstill", "error", ["handle_request"], "std::counting_semaphore"),
        ("latch_beside_an_idle_worker", "standstill", "error", ["latch_beside_an_idle_worker"], "std::latch"),
        ("loader_returns_before_its_signal", "standstill", "error", ["start_loader"], "wait_for_orders"),
        ("joins_a_producer_at_a_full_queue", "standstill", "error", ["prefetch", "stop_loader"], "prefetch"),
        ("later_worker_keeps_the_input_open", "pipe-kept-open", "error", ["start_consumer"], "inherited it"),
    ],
)
def test_hang(bench, scenario, kind, severity, culprits, says):
    trace = record_stall(bench, bench.scenario("standard_waits", scenario))
    assert check(trace, kind, culprits, says)["severity"] == severity
