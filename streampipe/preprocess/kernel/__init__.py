"""The fused CPU pass: stored planes in; resized, converted and normalized tensor out.

It makes one line at a time, so nothing between the planes and the tensor leaves the cache: each component is
resized straight from its plane, then each channel is mixed, normalized and written. Lines that cannot go
straight to the tensor (channels last, padding at the sides, a rotated picture) are staged as whole rows first.
"""
