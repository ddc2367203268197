"""`export --format perfetto`, read with the schema that Perfetto publishes."""

import collections

import pictured
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent

Slice = collections.namedtuple("Slice", "tid name begin end arguments")


class Exported:
    def __init__(self, trace):
        raw = pictured.export(trace, "perfetto").read_bytes()
        message = Trace.FromString(raw)
        message.DiscardUnknownFields()
        assert message.ByteSize() == len(raw)

        self.tracks, self.slices, self.counters = {}, [], collections.defaultdict(list)
        self.flows = collections.defaultdict(list)
        texts, open_slices = {}, collections.defaultdict(list)
        for packet in message.packet:
            texts |= {
                text.iid: text.str.decode() for text in packet.interned_data.debug_annotation_string_values
            }
            if packet.HasField("track_descriptor"):
                self.tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            if packet.HasField("track_event"):
                self.add(packet.timestamp, packet.track_event, texts, open_slices)
        assert not any(open_slices.values())

    def add(self, time, event, texts, open_slices):
        track = self.tracks[event.track_uuid]
        arguments = {
            note.name: texts[note.string_value_iid]
            if note.string_value_iid
            else note.string_value or note.int_value
            for note in event.debug_annotations
        }
        piece = Slice(track.thread.tid, event.name, time, time, arguments)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            open_slices[track.uuid].append(piece)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            self.slices.append(open_slices[track.uuid].pop()._replace(end=time))
        elif event.type == TrackEvent.TYPE_INSTANT:
            self.slices.append(piece)
        else:
            self.counters[track.name, track.counter.unit].append(event.counter_value)
        for flow in [*event.flow_ids, *event.terminating_flow_ids]:
            self.flows[flow].append(piece)


def test_waits_are_slices_and_wake_ups_are_flows(bench):
    trace, main, child, thread = pictured.hand_over(bench)
    exported = Exported(trace)
    assert {(s.tid, s.name, s.begin, s.end) for s in exported.slices} >= {
        (e["tid"], e["call"], e["time_ns"] - e.get("duration_ns", 0), e["time_ns"]) for e in trace.events()
    }
    assert all(sent.begin <= received.begin for sent, received in exported.flows.values())
    flows = {(sent.tid, received.tid, received.begin) for sent, received in exported.flows.values()}
    for tid, call in ((child, "sem_wait"), (thread, "threading.Lock.acquire")):
        (wait,) = (
            s
            for s in exported.slices
            if (s.tid, s.name) == (tid, call) and "load_batch" in s.arguments["stack"]
        )
        assert wait.begin < wait.end and (main, tid, wait.end) in flows


def test_memory_is_a_counter(bench):
    trace = pictured.out_of_memory(bench)
    counters = Exported(trace).counters
    total = counters["device memory on device 0", CounterDescriptor.UNIT_SIZE_BYTES]
    assert total[-1] == trace.json("leaks")["devices"][0]["bytes"]
    (growing,) = (levels for (name, _), levels in counters.items() if "device 0: evaluate" in name)
    assert growing == sorted(growing) and growing[-1] == trace.alarm()["culprits"][0]["bytes"]


def test_a_hang_has_its_unfinished_waits_and_the_verdict(bench):
    slices = Exported(pictured.odd_names(bench)).slices
    unfinished = [s for s in slices if "unfinished" in s.arguments]
    assert len(unfinished) == 2 and all("DROP TABLE" in s.arguments["stack"] for s in unfinished)
    assert "error: deadlock" in {s.name for s in slices}


def test_a_second_host_s_processes_are_set_apart(bench):
    tracks = Exported(pictured.ranks_on_hosts(bench, hosts=2, each=2)).tracks.values()
    hosts = [track.process.pid // 10_000_000 for track in tracks if track.HasField("process")]
    assert sorted(hosts) == [0, 0, 0, 1, 1]
