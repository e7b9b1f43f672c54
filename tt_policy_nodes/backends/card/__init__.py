"""The ttnn back end. `host` and `mock` prepare the process; the other modules import ttnn."""
