"""torch's thread count, for one thread alone."""

import threading

import torch

_changing = threading.Lock()


def limit_torch_threads(most: int) -> None:
    """OpenMP keeps the count for each thread. torch also keeps the last one that was set, for threads yet to start, so
    a thread that does nothing else puts that back."""
    with _changing:
        if (usual := torch.get_num_threads()) > most:
            torch.set_num_threads(most)
            restoring = threading.Thread(target=torch.set_num_threads, args=(usual,))
            restoring.start()
            restoring.join()
