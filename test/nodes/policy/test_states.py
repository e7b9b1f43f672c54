"""What a safety review may rely on in the table of transitions."""

from tt_policy_nodes.nodes.policy.states import TRANSITIONS, Event, PolicyState

EDGES = [(state, event, target) for state in PolicyState for event, target in TRANSITIONS[state].items()]
ENABLED = [PolicyState.RUNNING, PolicyState.HOLDING, PolicyState.TOO_SLOW]


def test_nothing_but_enable_lets_the_policy_command():
    assert [state for state in PolicyState if state.is_enabled] == ENABLED
    assert {event for state, event, target in EDGES if target in ENABLED and state not in ENABLED} == {Event.ENABLE}


def test_a_fault_stops_every_state_until_it_is_enabled():
    assert {TRANSITIONS[state].get(Event.FAULT, state) for state in PolicyState} == {PolicyState.STOPPED}
    assert list(TRANSITIONS[PolicyState.STOPPED]) == [Event.ENABLE]


def test_disabling_ends_commands_and_autostart_in_every_state():
    targets = {TRANSITIONS[state].get(Event.DISABLE, state) for state in PolicyState}
    assert targets == {PolicyState.DISABLED, PolicyState.STOPPED}


def test_autostart_never_comes_back():
    assert {state for state, _, target in EDGES if target is PolicyState.AUTOSTART} == {PolicyState.AUTOSTART}


def test_a_hold_leaves_no_state_running():
    assert PolicyState.RUNNING not in {TRANSITIONS[state].get(Event.HOLD, state) for state in PolicyState}
