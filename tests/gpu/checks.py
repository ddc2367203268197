"""The checks. Each raises Failed or Skipped, or returns a few words on what it saw."""

import linecache
import statistics

from machine import expect

BLIND_SPOTS = ("cuda_variants", "cuda_queries", "null_outputs")
ROUNDS = 5


def is_in(site, pool):
    """A framework counts only its pool, and not what the likes of cuBLAS allocate for themselves."""
    return pool is not None and any(pool in str(frame) for frame in site["stack"])


def runs_unharmed(machine, subject, mode):
    untraced = machine.run(subject, mode)
    traced = machine.record(subject, mode)
    expect(traced["result"] == untraced["result"], f"got {traced} traced, but {untraced} untraced")
    kinds = [alarm["kind"] for alarm in machine.alarms()]
    expect(not kinds, f"false alarms: {kinds}")
    stats = machine.read("stats")
    expect("cuInit" in stats["calls"], "no call of the driver was seen")
    losses = {name: stats["losses"][name] for name in BLIND_SPOTS if stats["losses"][name]}
    expect(not losses, f"blind spots: {losses}")

    leaks = machine.read("leaks")
    sites = [site for site in leaks["sites"] if site["resource"] == "device_memory"]
    seen = {field: sum(device[field] for device in leaks["devices"]) for field in ("bytes", "tensor_bytes")}
    seen["pool_bytes"] = sum(site["bytes"] for site in sites if is_in(site, traced.get("pool")))
    exact = [field for field in seen if field in traced]
    for field in exact:
        expect(
            seen[field] == traced[field], f"the trace has {seen[field]} {field}, and the job {traced[field]}"
        )
    return "same result, no alarm" + "".join(f", exactly {traced[field]} {field}" for field in exact)


def healthy(machine, subject):
    return runs_unharmed(machine, subject, "healthy")


def capture(machine, subject):
    return runs_unharmed(machine, subject, "capture")


def sole_alarm(machine, kind):
    alarms = machine.alarms()
    kinds = [alarm["kind"] for alarm in alarms]
    expect(kinds == [kind], f"expected {kind} alone, and got {kinds}")
    expect(alarms[0]["culprits"], "nothing was blamed")
    return alarms[0]


def leak(machine, subject):
    machine.record(subject, "leak")
    culprit = sole_alarm(machine, "tensor-leak")["culprits"][0]
    expect(culprit["count"] == 400, f"400 tensors were kept, and {culprit['count']} blamed")
    return "blamed the 400 kept tensors"


def exhaust(machine, subject):
    kept = machine.record(subject, "exhaust", status=1).get("kept")
    blamed = sole_alarm(machine, "out-of-memory")["culprits"][0].get("bytes")
    expect(kept in (None, blamed), f"the program kept {kept} bytes, and the culprit has {blamed}")
    return f"blamed {'exactly ' if kept else ''}{blamed} bytes"


def expect_verdict(machine, kind):
    alarm = sole_alarm(machine, kind)
    frames = [frame for culprit in alarm["culprits"] for frame in culprit["stack"] if frame["line"]]
    lines = [linecache.getline(frame["file"], frame["line"]) for frame in frames]
    expect(any("# blamed" in line for line in lines), f"{kind}, but no culprit has the marked line")
    return f"{kind}, at the marked line"


def named(mode, check):
    check.__name__ = mode
    return check


def works(mode):
    return named(mode, lambda machine, subject: runs_unharmed(machine, subject, mode))


def ends(mode, kind, status=1):
    def check(machine, subject):
        machine.record(subject, mode, status)
        return expect_verdict(machine, kind)

    return named(mode, check)


def hangs(mode, kind):
    def check(machine, subject):
        machine.record_hang(subject, mode)
        return expect_verdict(machine, kind)

    return named(mode, check)


def doctor(machine, _):
    checks = machine.read("doctor")["checks"]
    troubles = [check["summary"] for check in checks if check["status"] in ("warning", "error")]
    expect(not troubles, f"it found {troubles}")
    return f"{len(checks)} checks, and no trouble"


def overhead(machine, subject):
    """Traced and untraced runs take turns, and the medians are compared. No figure fails it."""
    pairs = [(machine.run(subject, "timing"), machine.record(subject, "timing")) for _ in range(ROUNDS)]
    figures = []
    for name in pairs[0][0]:
        untraced, traced = (statistics.median(run[name] for run in side) for side in zip(*pairs))
        figures.append(f"{name} x{traced / untraced:.2f} ({untraced:,.0f} to {traced:,.0f} ns)")
    return ", ".join(figures)
