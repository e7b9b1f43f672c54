"""`tt-policy`, with faults that a test switches on by making a file of that name in the working folder.

raise, hang, freeze        the next call of the back end raises, never returns, or does so with the interpreter's lock
load, capture, inference   that step takes until the device is being closed
bug                        the planner's tick raises what nothing expects
"""

import ctypes
import sys
import threading
from pathlib import Path

from tt_policy_nodes.device import temporary


def precede(owner, name, before):
    original = getattr(owner, name)

    def both(self, *arguments):
        before(self)
        return original(self, *arguments)

    setattr(owner, name, both)


def linger(backend, step):
    if Path(step).exists():
        print(f"In {step}", flush=True)
        backend.ops.cancelled.wait()


def before_call(backend):
    linger(backend, "inference")
    if Path("raise").exists():
        raise IndexError("the card fell off the bus")
    if Path("hang").exists():
        threading.Event().wait()
    while Path("freeze").exists():
        ctypes.PyDLL(None).pause()


def before_tick(_):
    if Path("bug").exists():
        raise ZeroDivisionError("unforeseen")


def spoil_the_back_end():
    from tt_policy_nodes.backends.torch_backend import TorchBackend

    precede(TorchBackend, "release", lambda backend: linger(backend, "load"))
    precede(TorchBackend, "prepare", lambda backend: linger(backend, "capture"))
    precede(TorchBackend, "run", before_call)
    precede(TorchBackend, "close", lambda _: print("Device closed", flush=True))


if __name__ == "__main__" and sys.argv[1] == "server":
    spoil_the_back_end()
    temporary.main()
elif __name__ == "__main__":
    from tt_policy_nodes.cli.main import main
    from tt_policy_nodes.nodes.planner.inputs import Inputs

    temporary.COMMAND = [sys.executable, "-m", "support.faulty", "server"]
    precede(Inputs, "missing", before_tick)
    sys.exit(main())
