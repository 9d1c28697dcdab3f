"""On a cluster that is told that it has four cards. Ray never touches them."""

import pytest

from streampipe.options.pipeline import Options
from streampipe.sources.resolve import resolve
from tests.ray.test_cluster import LOCAL
from tests.support import needs_module
from tools.cameras import wait_until

pytestmark = pytest.mark.slow


def test_a_fleet_with_device_auto_has_an_actor_on_each_card(short, monkeypatch):
    needs_module("ray")
    for name, value in LOCAL.items():
        monkeypatch.setenv(name, value)
    import ray

    from streampipe.ray.fleet import _Fleet

    ray.init("local", num_cpus=4, num_gpus=4, include_dashboard=False, object_store_memory=100 << 20)
    try:
        fleet = _Fleet(ray, resolve(dict.fromkeys("abcde", short), Options()), {"device": "auto"})
        cards = ray.get([actor.__ray_call__.remote(lambda _: ray.get_gpu_ids()) for actor in fleet.actors])
        assert sorted(int(card) for (card,) in cards) == [0, 1, 2, 3]
        wait_until(lambda: ray.available_resources().get("GPU", 0) > 2, "room for the actors of a lost node")
    finally:
        ray.shutdown()
