"""With this folder and tests/ on PYTHONPATH, a study and all its trials have the simulated devices."""

import sys
from contextlib import ExitStack

from simulated_gpu import nvml

_for_good = ExitStack()
_for_good.enter_context(nvml.simulated())
# The host is the only process that imports PyTorch. Trials are its forks.
if any("from suite.host import server" in word for word in sys.orig_argv):
    from simulated_gpu import cuda

    _for_good.enter_context(cuda.simulated())
