"""The judgement that the terminal, the JSON, both pages and ``/health`` all give."""

from streampipe.reporting.advice import advise
from streampipe.reporting.bottleneck import SATURATED, candidates, describe_bottleneck, find_bottleneck, late_upstream
from streampipe.reporting.findings import Finding, find_troubles
from streampipe.reporting.spelling import counted, listed
from streampipe.reporting.stored import Json, frames_lost, is_timed

_MOST_LINES = 8


def _all_is_well(report: Json) -> str:
    stages, lost = report["stages"], frames_lost(report)
    if report["bottleneck"] is None:
        return "No frames were measured."
    late = stages.get("total", {}).get("breaches", 0)
    blemishes = [f"{counted(count, 'frame')} {how}" for count, how in ((lost, "lost"), (late, "late")) if count]
    opening = f"All is well, but for {listed(blemishes)}." if blemishes else "All is well."
    if not is_timed(report):
        return f"{opening} {describe_bottleneck(report)}"
    busiest = max(candidates(report), key=lambda name: stages[name]["busy"])
    headroom = f"{1 - stages[busiest]['busy']:.0%} headroom"
    if stages[busiest]["busy"] >= SATURATED:
        return f"{opening} But there is only {headroom}. {describe_bottleneck(report)}"
    total = stages.get("total")
    latency = f", and total's p99 is {total['p99_ms']:.3g} ms of its {total['budget_ms']:.3g}" if total else ""
    waiting = f" {describe_bottleneck(report)}" if report["bottleneck"] == "batch" else ""
    return f"{opening} The busiest stage, {busiest}, has {headroom}{latency}.{waiting}"


def _cause(report: Json) -> str:
    """Of lost and late frames. The other troubles name their own."""
    if report["bottleneck"] is None:
        return ""
    if names := late_upstream(report):
        longest_ms = max(report["sources"][name]["upstream"]["longest_ms"] for name in names)
        return (
            f" The cause is upstream: frames from {listed(names)} reached this machine up to {longest_ms:,.0f} ms late."
        )
    corrupt = sum(source["dropped"].get("corrupt", 0) for source in report["sources"].values())
    saves = report.get("saves", {})
    if 2 * corrupt > frames_lost(report) or 2 * saves.get("unpublished", 0) > saves.get("skipped", 0):
        return ""
    return f" {describe_bottleneck(report)}"


def _status(findings: list[Finding]) -> str:
    return "down" if any(finding.is_fatal for finding in findings) else "degraded" if findings else "ok"


def judgement(report: Json) -> tuple[str, str | None]:
    """Its status and its gravest trouble, also for a stored report that has neither."""
    if "status" in report:
        return report["status"], report["trouble"]
    findings = find_troubles(report)
    return _status(findings), findings[0].trouble if findings else None


def add_verdict(report: Json) -> None:
    report["bottleneck"] = find_bottleneck(report)
    findings = find_troubles(report)
    report["status"], report["trouble"] = _status(findings), findings[0].trouble if findings else None
    sentences = [finding.sentence for finding in findings] or [_all_is_well(report)]
    for place in [place for place, finding in enumerate(findings) if finding.trouble in ("lost", "late")][:1]:
        sentences[place] += _cause(report)
    report["verdict"], report["other_troubles"] = sentences[0], sentences[1:_MOST_LINES]
    report["advice"] = advise(report)[:_MOST_LINES]
