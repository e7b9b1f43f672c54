"""A stop is the last message on its topic, so no later one shows a subscriber that it was lost."""

import sys


def test_a_lost_last_message_is_sent_again_before_the_exit(ros):
    script = (sys.executable, "-m", "support.last_message")
    subscriber = ros.start(*script, "listen")
    assert ros.start(*script, "publish", subscriber.process.pid).wait() == 0
    assert subscriber.wait() == 0
    assert "stop" in subscriber.output.splitlines()
