"""Cameras on loopback that follow a script, faults and all. They share no code with the product."""
