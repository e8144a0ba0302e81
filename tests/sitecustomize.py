"""Python imports this in every process that a test starts, as this folder is on their PYTHONPATH."""

import atexit
import gc

# Those processes do little but import and trace, and would spend a tenth of their time looking for garbage.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
