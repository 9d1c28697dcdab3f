"""Scripts for developing and measuring streampipe. Run them as modules: `python -m tools.benchmarks.video`."""
