"""What the scenario `calls round_of_locks` must have left in its ring, wherever it was killed."""


def check_round_of_locks(trace):
    """Returns how many events there were."""
    events = [(event["call"], int(event["object"], 16)) for event in trace.events()]
    locks = sorted({address for _, address in events})
    for (call, address), following in zip(events, events[1:]):
        after_unlock = ("pthread_mutex_lock", locks[(locks.index(address) + 1) % len(locks)])
        assert following == (after_unlock if "unlock" in call else ("pthread_mutex_unlock", address))
    return len(events)
