"""LeRobot datasets, v2.0, v2.1 and v3.0. `reader.Dataset` reads one, and `keys` finds a checkpoint's keys in it.

pyarrow and PyAV are the `datasets` extra, so they are imported only by the calls that need them.
"""
