"""``serve``: metrics, a health check and a live page."""
