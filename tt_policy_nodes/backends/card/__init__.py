"""The ttnn back end. `access` and `mock` prepare the process; the other modules import ttnn."""
