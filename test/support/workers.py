"""A worker without a model, which does what its task says."""

import logging
import os
import signal
import time
from pathlib import Path

from tt_policy_nodes.errors import DeviceError
from tt_policy_nodes.fleet import Outcome, report_progress


class Copier:
    """A task is a file, whose text is the outcome and is copied into each product. Some texts do more."""

    def __init__(self, seat):
        self.seat = seat

    def run(self, task, products):
        text = Path(task).read_text()
        logging.getLogger("tt_policy_nodes").info("Copying %s", Path(task).name)
        for path in products.values():
            path.mkdir(parents=True)
            (path / "copy").write_text(text)
        report_progress(0.5)
        while Path(task).read_text() == "wait":
            time.sleep(0.05)
        if text.endswith(" once"):
            Path(task).write_text("mended")
        if text.startswith("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        if text.startswith("hang"):
            raise DeviceError("The card hangs.")
        return Outcome(text, is_final=text != "full disk")

    def close(self):
        pass
