"""Cameras spread over Ray actors, each an ordinary pipeline with its model."""

import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from streampipe.errors import BudgetExceeded, ConfigError, SourceError, described
from streampipe.options import checks
from streampipe.options.definition import Tag, definitions
from streampipe.options.outputs import Folder, StandardOutput, StreamAddress, check_outputs
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown_message
from streampipe.ray.cluster import GPU_SHARE, connect, one_to_a_card, wants_gpu
from streampipe.reporting.merge import merge
from streampipe.reporting.report import Report
from streampipe.reporting.verdict import add_verdict
from streampipe.runtime.events import log
from streampipe.runtime.text import file_stem
from streampipe.runtime.threads import ThreadGroup
from streampipe.sources.base import ResolvedSource

_POLL_S = 1.0
_STOP_S = 60.0
# An actor asks for half a core and there are no more actors than cores, so half the cluster can take them all.
_ACTOR_CPUS = 0.5
_START_S = 30.0


class _CameraActor:
    """Ray makes it anew, on any node, when its worker is lost."""

    def __init__(self, sources: list[ResolvedSource], options: dict[str, Any]) -> None:
        self._life, self._thread = uuid.uuid4().hex, ThreadGroup(self._fail)
        self._error: BaseException | None = None
        self._pipe: Any = None
        self._over = self._stopping = False
        self._thread.start("fleet", lambda: self._run(sources, options))

    def _run(self, sources: list[ResolvedSource], options: dict[str, Any]) -> None:
        from streampipe.pipeline import Pipeline, consume

        options["connect_timeout"] = None  # Other actors' cameras may be up.
        with Pipeline(sources, **options) as self._pipe:
            consume(self._pipe, () if self._stopping else self._pipe)
        self._over = True

    def _fail(self, error: BaseException) -> None:
        self._error, self._over = error, True

    def status(self) -> tuple[str, dict[str, Any] | None, bool, BaseException | None]:
        return self._life, self._pipe and self._pipe.report().to_dict(), self._over, self._error

    def stop(self) -> tuple[str, dict[str, Any] | None, bool, BaseException | None]:
        self._stopping = True
        if self._pipe:
            self._pipe.close()
            self._thread.join()
        return self.status()


def _own_output(sources: list[ResolvedSource], output: Any) -> Any:
    """Each node writes to its own disk, under names that would not clash on a shared one."""
    if isinstance(output, StandardOutput):
        raise ConfigError("output - does not work with --address, as each camera runs on a node of its own")
    if isinstance(output, Folder):
        return Folder(output.path.absolute())
    if isinstance(output, StreamAddress):
        return output.for_source(sources[0].name) if len(sources) == 1 else output
    one_file = (".jsonl", ".mp4") if len(sources) == 1 else (".jsonl",)
    path = output.absolute()
    return path.with_stem(f"{path.stem}-{file_stem(sources[0].name)}") if path.suffix.lower() in one_file else path


def _own_options(sources: list[ResolvedSource], options: dict[str, Any], share: float) -> dict[str, Any]:
    own: dict[str, Any] = {
        "output": [_own_output(sources, each) for each in check_outputs("output", options.get("output"))]
    }
    if options.get("record"):
        own["record"] = checks.path("record", options["record"]).absolute()
    if options.get("output_gb"):
        own["output_gb"] = options["output_gb"] * share
    return own


def _settled(report: dict[str, Any]) -> dict[str, Any]:
    """What was in flight when a worker was last heard from counts as stopped."""
    for source in report["sources"].values():
        source["dropped"] = dict(
            Counter(source["dropped"])
            + Counter(stopped=source["read"] - source["delivered"] - sum(source["dropped"].values()))
        )
    return report


class _Fleet:
    def __init__(
        self,
        ray: Any,
        sources: list[ResolvedSource],
        options: dict[str, Any],
    ) -> None:
        self._ray = ray
        resources, on_gpu = ray.cluster_resources(), wants_gpu(options)
        if on_gpu and not resources.get("GPU"):
            raise ConfigError(f"device {options['device']!r} needs a GPU, and the cluster has none")
        count = max(min(len(sources), int(resources.get("GPU" if on_gpu else "CPU", 1))), 1)
        actor_class = ray.remote(
            num_cpus=_ACTOR_CPUS, num_gpus=GPU_SHARE * on_gpu, max_restarts=-1, scheduling_strategy="SPREAD"
        )(_CameraActor)
        shared = {"workers": max(int(resources.get("CPU", 1)) // count, 1), **options, "duration": None}
        shares = [sources[number::count] for number in range(count)]
        with one_to_a_card() if on_gpu else contextlib.nullcontext():
            self.actors = [
                actor_class.remote(own, shared | _own_options(own, options, len(own) / len(sources))) for own in shares
            ]
            if on_gpu:
                ray.wait([actor.status.remote() for actor in self.actors], num_returns=count, timeout=_START_S)
        self.over: set[Any] = set()
        self.errors: list[BaseException] = []
        self._lives: dict[str, tuple[float, dict[str, Any]]] = {}  # when each began, and its last report
        self._last_life: dict[Any, str] = {}
        self._asked: dict[Any, Any] = {}
        self._told = Counter[str]()

    @property
    def began_s(self) -> float | None:
        return min((began_s for began_s, _ in self._lives.values()), default=None)

    def poll(self, method: str, timeout_s: float) -> None:
        if method == "stop":
            self._asked = {}
        self._asked |= {
            getattr(actor, method).remote(): actor for actor in self.actors if actor not in self._asked.values()
        }
        for ready in self._ray.wait(list(self._asked), num_returns=len(self._asked), timeout=timeout_s)[0]:
            actor = self._asked.pop(ready)
            with contextlib.suppress(self._ray.exceptions.RayActorError):  # Ray is bringing it back.
                self._note(actor, *self._ray.get(ready))

    def _note(
        self, actor: Any, life: str, report: dict[str, Any] | None, over: bool, error: BaseException | None
    ) -> None:
        if over and actor not in self.over:
            self.over.add(actor)
            self.errors += [error] if error else []
        if not report or not report["duration_s"]:
            return
        if self._last_life.get(actor, life) != life:
            log.warning("a worker was lost, and another has taken over %s", ", ".join(report["sources"]))
        self._last_life[actor] = life
        self._lives[life] = self._lives.get(life, (time.monotonic() - report["duration_s"],))[0], report
        fresh = sum(report["event_counts"].values()) - self._told[life]
        for event in report["events"][-fresh:] if fresh else []:
            (log.info if event["kind"] in ("connected", "recovered") else log.warning)("%s", event["message"])
        self._told[life] += fresh

    def report(self) -> Report:
        lives = sorted(self._lives.values(), key=lambda life: life[0])
        merged = merge([_settled(report) for _, report in lives], [began_s - lives[0][0] for began_s, _ in lives])
        for name, count in Counter(name for _, report in lives for name in report["sources"]).items():
            merged["sources"][name]["reconnects"] += count - 1
        if self.errors:
            merged["failure"] = shown_message(described(self.errors[0]))
        add_verdict(merged)
        return Report(merged)


def run_fleet(
    sources: list[ResolvedSource],
    options: dict[str, Any],
    address: str,
    is_stopped: Callable[[], bool],
) -> tuple[Report, BaseException | None]:
    if wrong := [name for name in definitions(Options, Tag.NOT_IN_FLEET) if options.get(name)]:
        raise ConfigError(f"{wrong[0]} works in one process, so not with --address")
    ray = connect(address)
    from streampipe.ray.storage import absolute

    fleet = _Fleet(ray, [absolute(source) for source in sources], options)
    duration_s = options.get("duration") or float("inf")
    while len(fleet.over) < len(fleet.actors) and all(isinstance(error, SourceError) for error in fleet.errors):
        fleet.poll("status", _POLL_S)
        left_s = duration_s - (time.monotonic() - (fleet.began_s or time.monotonic()))
        if left_s <= 0 or is_stopped():
            break
        time.sleep(min(_POLL_S, left_s))
    fleet.poll("stop", _STOP_S)
    ray.shutdown()
    report, errors = fleet.report(), sorted(fleet.errors, key=lambda error: not isinstance(error, BudgetExceeded))
    if errors and all(isinstance(error, SourceError) for error in errors):
        errors = [SourceError("\n  ".join(map(str, errors)))]
    if not errors and not is_stopped() and not any(source["read"] for source in report.to_dict()["sources"].values()):
        errors = [
            SourceError(
                "no source gave a frame: " + "; ".join(event["message"] for event in report.to_dict()["events"][-5:])
            )
        ]
    return report, errors[0] if errors else None
