"""The queues where decoded frames wait, and the batcher that empties them."""
