"""A report as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from streampipe.reporting import histograms
from streampipe.runtime.text import encodable

_BOUNDS_MS = (0.5, 1, 2, 5, 10, 20, 33, 50, 67, 100, 200, 500, 1000, 5000)
_COUNTERS = {
    "read": ("frames_read", "Frames taken from a source."),
    "delivered": ("frames_delivered", "Frames handed to the caller."),
    "reconnects": ("reconnects", "Times that a camera came back."),
}
_GAUGES = {"connected": "Whether a camera is connected.", "degrade_level": "How far a source is degraded, from 0 to 3."}


def _add_histogram(
    family: HistogramMetricFamily, label: str, stored: dict[str, list[int]], summary: dict[str, Any]
) -> None:
    times_ms, counts = histograms.centre_ms(stored["bins"]), np.array(stored["counts"])
    buckets: list[Any] = [(str(bound / 1000), int(counts[times_ms <= bound].sum())) for bound in _BOUNDS_MS]
    family.add_metric([label], [*buckets, ("+Inf", int(counts.sum()))], summary["mean_ms"] * summary["count"] / 1000)


class _Collector(Collector):
    def __init__(self, report: dict[str, Any]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report = self._report
        sources = {encodable(name): (name, source) for name, source in report["sources"].items()}
        families: list[tuple[str, Any]] = [
            (key, CounterMetricFamily(f"streampipe_{name}", text, labels=["source"]))
            for key, (name, text) in _COUNTERS.items()
        ]
        families += [
            (key, GaugeMetricFamily(f"streampipe_{key}", text, labels=["source"])) for key, text in _GAUGES.items()
        ]
        dropped = CounterMetricFamily("streampipe_frames_dropped", "Frames not delivered.", labels=["source", "reason"])
        latency = HistogramMetricFamily(
            "streampipe_latency_seconds", "A paced or live source's total time.", labels=["source"]
        )
        for label, (name, source) in sources.items():
            for key, family in families:
                if key in source:
                    family.add_metric([label], float(source[key]))
            for reason, count in source["dropped"].items():
                dropped.add_metric([label, reason], count)
            if name in report["histograms"]["sources"]:
                _add_histogram(latency, label, report["histograms"]["sources"][name], source["stages"]["total"])
        times = HistogramMetricFamily("streampipe_stage_seconds", "Time in each stage.", labels=["stage"])
        breaches = CounterMetricFamily(
            "streampipe_breaches", "Times that a stage was over its budget.", labels=["stage"]
        )
        for name, stage in report["stages"].items():
            _add_histogram(times, name, report["histograms"]["stages"][name], stage)
            breaches.add_metric([name], stage["breaches"])
        yield from (*(family for _, family in families), dropped, latency, times, breaches)


def exposition(report: dict[str, Any]) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector(report))
    return generate_latest(registry)
