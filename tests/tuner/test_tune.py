import asyncio
import subprocess
import time

import optuna
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.tuned.table import store
from kernelwright.tuner.search_space import Prerendered
from tests.tuner.toy import Toy, entries, history, script


def tried(tables, problem=None):
    return [trial.variant.params["how"] for trial in history(tables, problem)]


def test_a_small_space_is_measured_whole_but_no_source_twice(variants, tables):
    variants(200, 5, "5b", 60, "60b")
    (result,) = kw.tune([Toy()], tables=tables, preset="Rapid")
    assert tried(tables)[0] == 200
    assert sorted(int(str(how).removesuffix("b")) for how in tried(tables)) == [5, 60, 200]
    assert result.variant.params["how"] in (5, "5b")


def test_a_search_starts_from_the_winner_of_a_similar_problem(variants, tables):
    variants(200, 5)
    kw.tune([Toy()], tables=tables)
    variants(200, *range(300, 400), 5)
    kw.tune([Toy(size=128)], tables=tables, trials=2)
    assert tried(tables, Toy(size=128)) == [200, 5]


def test_each_winner_is_stored_before_the_next_problem_starts(variants, tables):
    variants(5)
    stored = {}
    problems = [Toy(name="a"), Toy(size=32), Toy(name="again")]
    results = kw.tune(problems, tables=tables, progress=lambda p: stored.setdefault(p.problem, len(entries(tables))))
    assert list(stored.values()) == [0, 1]
    assert [result.problem.name for result in results] == ["a", "", "again"]


def test_a_stored_entry_yields_to_a_measured_win_and_never_to_a_recorded_time(variants, tables):
    variants(200, 5, 400)
    kw.tune([Toy()], tables=tables, trials=1)
    (entry,), hardware = entries(tables), open_device().hardware

    def tune_over(how, seconds, folder):
        planted = entry._replace(variant=Variant("twice", {"how": how}), time=seconds)
        store(folder, hardware, [planted])
        kw.tune([Toy()], tables=folder, trials=1)
        return planted, entries(folder)[0]

    planted, kept = tune_over(5, 10.0, tables / "fast")
    assert kept == planted
    _, winner = tune_over(400, 1e-9, tables / "slow")
    assert winner.variant.params == {"how": 200}


def test_each_problem_gets_a_sampler_that_has_seen_no_other_study(variants, tables):
    class OneStudy(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            assert vars(self).setdefault("study", study) is study

    variants(200, 5, 60)
    results = kw.tune([Toy(), Toy(size=32)], tables=tables, trials=3, sampler=OneStudy())
    assert [result.trials for result in results] == [3, 3]


def test_only_the_winner_enters_the_cache_and_needs_no_compiler_there(variants, tables, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path / "cache"))
    variants(200, 5, 100, 300, 400)
    kw.Runtime(tables=tables)  # which builds a probe, if the processor has extensions
    probes = set(tmp_path.glob("cache/binaries/*"))
    kw.tune([Toy()], tables=tables)
    assert len({*tmp_path.glob("cache/binaries/*")} - probes) <= 3  # with the library of threads, and the first build
    monkeypatch.setenv("CC", "no-such-compiler")
    assert kw.Runtime(tables=tables).plan(Toy()).variant.params == {"how": 5}


def test_ready_kernels_are_measured_as_they_are(variants, tables):
    variants(200, 5, 1)
    kernels = [render(Toy(), open_device().target, Variant("twice", {"how": how})) for how in (200, 5)]
    variants(200, 5, 1, template="${not_to_be_rendered}")
    (result,) = kw.tune([Prerendered(Toy(), kernels, open_device().target)], tables=tables)
    assert (result.variant.params, result.trials) == ({"how": 5}, 2)


def test_a_budget_is_spent_and_kept(variants, tables):
    variants(*range(100, 1000))
    start = time.monotonic()
    results = kw.tune([Toy(), Toy(size=32)], tables=tables, budget=5)
    assert abs(time.monotonic() - start - 5) < 3
    assert results[0].variant


def test_a_hang_cannot_outlast_the_budget(variants, tables):
    variants("hang")
    start = time.monotonic()
    (result,) = kw.tune([Toy()], tables=tables, budget=0.5)
    assert time.monotonic() - start < 3.5
    assert "budget ran out" in result.error


def test_scripts_without_a_main_guard_run_once_and_share_a_table(tmp_path, tables):
    calls = [f"print('ran'); kw.tune([Toy(size=n) for n in {sizes}], tables='tables')" for sizes in ((8, 16), (32, 16))]
    runs = [script(tmp_path, (200, 5), call, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for call in calls]
    assert [run.communicate()[0] for run in runs] == ["ran\n", "ran\n"]
    assert sorted(entry.problem["size"] for entry in entries(tables)) == [8, 16, 32]
    assert sorted(tried(tables, Toy(size=16))) == [5, 200]


def test_tuning_works_inside_an_event_loop_as_in_a_notebook(tables):
    async def cell():
        return kw.tune(kw.Upsample(input=(1, 8, 8, 8), scale=2), tables=tables, trials=2, threads=1, sampler="tpe")

    (result,) = asyncio.run(cell())
    assert (result.trials, result.hardware.target.cores, result.table.parent) == (2, 1, tables)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "positive number of seconds"),
        ({"budget": "10m"}, "budget must be a number"),
        ({"trials": 0}, "trials"),
        ({"preset": "rappid"}, "rapid"),
        ({"sampler": "best"}, "surrogate"),
        ({"progress": True}, "progress must be a function"),
        ({"device": "gpu"}, "no device 'gpu'"),
        ({"problems": "decoders"}, "list of problems"),
    ],
)
def test_bad_options_are_named(variants, options, message):
    variants(5)
    with pytest.raises(kw.InputError, match=message):
        kw.tune(**{"problems": [Toy()], **options})


def test_a_damaged_table_stops_the_run_and_is_left_alone(variants, tables):
    variants(5)
    tables.mkdir()
    (tables / "mine.json").write_text("{")
    with pytest.raises(kw.TableError, match=r"mine\.json"):
        kw.tune([Toy()], tables=tables)
    assert (tables / "mine.json").read_text() == "{"
