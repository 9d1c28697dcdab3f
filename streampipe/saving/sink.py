"""What an output is."""

from streampipe.saving.annotations import AnnotatedFrame


class Sink:
    """Gets each saved batch, in order, on a thread of its own."""

    parallel = False  # It keeps no state, so frames may be written one by one on several threads.
    files = 0

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Finish whatever is under way. It is also called after a failure."""
