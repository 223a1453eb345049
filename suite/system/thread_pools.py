"""Limits the threads that numerical libraries start by themselves, one for each core, in every process."""

import os
import sys

from threadpoolctl import threadpool_limits

# Read by a library that is first imported after the limit was set.
_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
POOLS = ("OpenCV", "OpenMP", "BLAS")  # OpenMP comes before BLAS, which may be built on it


def limit(threads: int) -> None:
    """Limit every pool for the rest of this process's life. Call this in a worker, never in the training process."""
    os.environ.update(dict.fromkeys(_VARIABLES, str(threads)))
    _stop_opencv_threads()
    _limit_torch(threads)
    threadpool_limits(threads)


def limit_to_one(pool: str) -> None:
    """Limit just one of `POOLS` to one thread."""
    if pool == "OpenCV":
        _stop_opencv_threads()
        return
    if pool == "OpenMP":
        _limit_torch(1)
    threadpool_limits(1, user_api=pool.lower())


def _limit_torch(threads: int) -> None:
    """Limit PyTorch by its own call, as its copy of MKL is linked in, where threadpoolctl cannot see it."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(threads, torch.get_num_threads()))


def _stop_opencv_threads() -> None:
    if opencv := sys.modules.get("cv2"):
        # 0 bypasses the pool. Any other number resizes it, which hangs in a fork of a process that has used it.
        opencv.setNumThreads(0)
