"""Retrying and resuming, in this process. test_ray.py has the workers."""

import logging
import os
from contextlib import closing
from itertools import islice

import pytest

from support.workers import Copier
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.fleet import Job, Journal, Placement, fingerprints, journal, run_jobs, runner

HERE = Placement(workers=0)


@pytest.fixture
def run(tmp_path, caplog):
    """Runs the jobs a, b and c, and gives the outcomes and the names of those that were really done."""
    for name in ("a", "b", "c", "model"):
        (tmp_path / name).write_text(name)
    jobs = [Job(it, tmp_path / it, (tmp_path / it,), {"copy": tmp_path / "out" / it}) for it in "abc"]

    def run(most=None, settings="settings", reuses=True, placement=HERE):
        caplog.clear()
        earlier = Journal(settings, [tmp_path / "model"], reuses)
        with caplog.at_level(logging.INFO), closing(run_jobs(jobs, Copier, earlier, placement)) as finished:
            outcomes = [each.failure or each.value for each in sorted(islice(finished, most))]
        return outcomes, "".join(line[-1] for line in caplog.messages if line.startswith("Copying"))

    return run


def rewrite(path, text):
    """With the size and the time that it had."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_second_run_goes_on_where_the_first_stopped(run, tmp_path, caplog):
    assert run(most=2) == (["a", "b"], "ab")
    assert run() == (["a", "b", "c"], "c") and "3 of 3 jobs done." in caplog.messages
    assert run() == (["a", "b", "c"], "")
    assert run(reuses=False)[1] == "abc"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a", "b", "c"]


@pytest.mark.parametrize("largest_read", [0, 100], ids=["large", "small"])
def test_a_changed_input_is_done_again_even_with_its_old_size_and_time(run, tmp_path, monkeypatch, largest_read):
    monkeypatch.setattr(fingerprints, "_LARGEST_READ", largest_read)
    run()
    rewrite(tmp_path / "b", "x")
    assert run() == (["a", "x", "c"], "b") and (tmp_path / "out/b/copy").read_text() == "x"


@pytest.mark.parametrize("changed", ["model", "settings", "program", "product"])
def test_after_any_other_change_nothing_is_reused_or_overwritten(run, tmp_path, monkeypatch, changed):
    run()
    if changed == "program":
        monkeypatch.setattr(journal, "program", lambda: "another release")
    elif changed != "settings":
        rewrite(tmp_path / {"model": "model", "product": "out/a/copy"}[changed], "other")
    with pytest.raises(ConfigError, match="out/a cannot be written"):
        run(settings="other" if changed == "settings" else "settings")


def test_a_missing_product_and_an_outcome_that_is_not_final_are_done_again(run, tmp_path):
    (tmp_path / "c").write_text("full disk")
    run()
    (tmp_path / "out/a").rename(tmp_path / "moved")
    assert run()[1] == "ac"


def test_nothing_is_kept_once_the_model_has_changed_under_a_run(tmp_path):
    (model := tmp_path / "model").write_text("first")
    earlier, job = Journal("settings", [model]), Job("a", model)
    model.write_text("second")
    assert [each.value for each in run_jobs([job], Copier, earlier, HERE)] == ["second"]
    model.write_text("first")
    assert [each.value for each in run_jobs([job], Copier, Journal("settings", [model]), HERE)] == ["first"]


def test_a_job_whose_device_fails_is_tried_again_and_at_last_fails_alone(run, tmp_path):
    (tmp_path / "a").write_text("hang once")
    (tmp_path / "b").write_text("hang")
    assert run() == (["mended", "3 workers were lost on it. The card hangs.", "c"], "abcabb")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a", "c"]


def test_without_ray_the_jobs_run_one_by_one_unless_workers_are_asked_for(run, monkeypatch, caplog):
    monkeypatch.setattr(runner, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="`ray` extra"):
        run(placement=Placement(workers=2))
    assert run(placement=Placement())[1] == "abc" and "`ray` extra" in caplog.text
