"""The model of the card's time against other people's measurements on Blackhole, which docs/performance.md names."""

import pytest

from tt_policy_nodes.backends.card.timing import HIGH, KINDS, LIKELY, LOW, Kernel, Matmul, Stock, stage_nanoseconds
from tt_policy_nodes.bench.card_model import modelled_milliseconds, stage_milliseconds

BFLOAT16, BFLOAT8 = 2048, 1088


def product(rows, inner, columns, cores, step=2, weights=BFLOAT16):
    shape = rows // 32, inner // 32, columns // 32
    return Matmul(shape, (BFLOAT16, weights), "left", cores, (shape[0], shape[2] // cores), step, passes=2)


@pytest.mark.parametrize(
    ("program", "measured", "tolerance"),
    [
        # tt-metal's profiler reports. The rule was fitted to five of these seven.
        (product(128, 2048, 5120, 80), 59.5, 0.06),
        (product(128, 4096, 2048, 64), 95.7, 0.06),
        (product(128, 2048, 3072, 96), 59.9, 0.06),
        (product(128, 3072, 2048, 64), 73.1, 0.06),
        (product(32, 2048, 5120, 80), 53.7, 0.06),
        (product(32, 2048, 3072, 96), 47.1, 0.06),
        (product(32, 3072, 2048, 64), 55.8, 0.06),
        (product(32, 3072, 2048, 32, step=8, weights=BFLOAT8), 24.5, 0.2),
        # Its pi0.5 notes, which do not give the plans, so ttnn's defaults are assumed.
        (product(64, 1024, 4096, 64), 24.7, 0.13),
        (product(64, 4096, 1024, 32, weights=BFLOAT8), 66.1, 0.13),
        (product(288, 2048, 2048, 64), 63.9, 0.13),
        (product(288, 2048, 2560, 80), 73.0, 0.13),
        (product(256, 1152, 4608, 72), 55.0, 0.27),
        # The profiler reports again.
        (Stock("LayerNorm", [[1, 64]], True, 110), 26, 0.03),
        (Stock("LayerNorm", [[4, 64]], True, 110), 26, 0.03),
        (Stock("LayerNorm", [[1, 64]], False, 110, shard=2), 5.9, 0.03),
        (Stock("ShardedToInterleaved", [[1, 64]], False, 110, shard=2), 1.4, 0.03),
        (Stock("SDPA", [[1, 32, 4, 4]] * 3, True, 110), 22, 0.1),
        (Stock("Rotary", [[1, 32, 4, 4]], True, 110), 29, 0.3),
        (Stock("Rotary", [[1, 4, 4, 4]], True, 110), 8.5, 0.2),
        (Stock("BinaryNg", [[4, 64]] * 2, True, 110), 5.7, 0.12),
    ],
)
def test_a_rule_meets_a_published_time(program, measured, tolerance):
    assert program.time(LIKELY)[1] == pytest.approx(measured, rel=tolerance)


@pytest.mark.parametrize(
    ("name", "shape", "measured"), [("NlpCreateHeads", [1, 1, 4, 160], 66), ("NLPConcatHeads", [1, 32, 4, 4], 54)]
)
def test_the_high_end_takes_heads_in_l1_to_be_as_slow_as_they_were_measured_in_dram(name, shape, measured):
    assert Stock(name, [shape], True, 110).time(HIGH)[1] == pytest.approx(measured, rel=0.03)


def test_a_stage_is_the_sum_of_its_programs_their_gaps_and_its_border():
    programs = [product(64, 1024, 4096, 64), Kernel("sum", 2, {"X0", "X1"}, {"SPLIT": False})]
    times = stage_nanoseconds(programs)
    for assumed, got in zip((LIKELY, LOW, HIGH), modelled_milliseconds(times), strict=True):
        wanted = sum(program.time(assumed)[1] + assumed.gap for program in programs) + assumed.border
        assert 1e3 * got == pytest.approx(wanted, abs=1e-3)
    assert sum(times[f"modelled_{kind}_ns"] for kind in KINDS) == pytest.approx(times["modelled_ns"], abs=3)


def test_the_first_releases_bounds_still_follow_from_its_counts():
    costs = {"programs": 100, "weight_bytes_read": 400e6, "flop_passes": 332e9}
    assert stage_milliseconds(costs) == pytest.approx((1, 2.15))
