"""With this folder and tests/ on PYTHONPATH, a study and all its trials have the simulated devices."""

import sys
from contextlib import ExitStack

from simulated_gpu import nvml

_for_good = ExitStack()
_for_good.enter_context(nvml.simulated())
if "suite.trial.host" in sys.orig_argv:  # the only process that imports PyTorch; trials are its forks
    from simulated_gpu import cuda

    _for_good.enter_context(cuda.simulated())
