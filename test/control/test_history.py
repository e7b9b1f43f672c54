from tt_policy_nodes.control.history import History


def filled(stamps, span=100, spacing=0):
    history = History(span, spacing, max_gap=50)
    for stamp in stamps:
        history.add(stamp, f"at {stamp}", now=stamp)
    return history


def test_samples_are_found_by_stamp_in_whatever_order_they_came():
    history = filled([10, 40, 20, 30])

    assert [history.nearest(time, 5) for time in (0, 24, 99)] == [None, (20, "at 20"), (40, "at 40")]
    assert history.updated == 40


def test_a_fast_input_is_thinned_and_old_samples_go():
    history = filled(range(1000), spacing=10)

    kept = {history.nearest(time, 1000)[0] for time in range(1000)}
    assert len(kept) <= 13
    assert min(kept) <= 899
    assert max(kept) == 999


def test_a_discarded_sample_no_longer_counts_as_fresh():
    history = filled([10, 20])
    history.discard(20)

    assert (history.newest, history.updated) == (10, 10)
