"""Starts the keeper."""

import sys
from multiprocessing.connection import Connection
from pathlib import Path

from suite.runner.borrowing import keeper

keeper.serve(Connection(int(sys.argv[1])), Path(sys.argv[2]))
