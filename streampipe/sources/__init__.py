"""Reads files, cameras and images, and queues their decoded frames. Each kind of source is one class."""
