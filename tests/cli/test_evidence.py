"""What the closing table, `show` and the report say of a winner, on a machine whose times are made up."""

import csv
import io
import json
import os
import runpy
import shutil

import pytest

import kernelwright as kw
from kernelwright.cli.summary import summarize
from kernelwright.tuned.table import store
from kernelwright.tuner import run as tuning_run
from kernelwright.tuner import timing
from kernelwright.tuner.ceilings import ceilings_path
from kernelwright.tuner.finals import Finals
from kernelwright.tuner.pool import Worker
from tests.support.checkout import ROOT
from tests.support.cli import run, succeed
from tests.support.entries import entry, hardware, layer
from tests.tuner import toy

NAME = '=HYPERLINK("x"), <img src=x onerror="document.title=1">; é'
# Each variant's seconds. 2 is lucky in the search, and the times are in three units, so their texts sort wrongly.
IN_THE_SEARCH = {1: 2e-3, 2: 0.8e-3, 3: 0.9e-3, 4: 10e-3, 5: 1.5}
IN_THE_FINALS = IN_THE_SEARCH | {2: 1.2e-3}


def tune_toy(tables, search, finals):
    times = dict(search)

    def run_finals(self, original=Finals.run):
        times.update(finals)
        return original(self)

    with pytest.MonkeyPatch.context() as patch:
        toy.install(*search, "wrong", patch=patch.setattr)
        patch.setattr(Finals, "run", run_finals)
        patch.setattr(tuning_run, "RETRY_SECONDS_PER_SLICE", 30)
        patch.setattr(timing, "MAX_ROUNDS", timing.MIN_ROUNDS)
        patch.setattr(Worker, "timer", lambda _, kernel: lambda: times[kernel.variant.params["how"]])
        (result,) = kw.tune([toy.Toy(name=NAME)], tables=tables)
    ceilings_path(tables, result.hardware).write_text(json.dumps({"flops": 1e11, "bandwidth": 1e10}))
    return result


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return tune_toy(tmp_path_factory.mktemp("tables"), IN_THE_SEARCH, IN_THE_FINALS)


def report(tables):
    succeed("report", "--tables", tables, "--out", tables / "report.html")
    return tables / "report.html"


def trials(tables):
    return list(csv.DictReader(io.StringIO(succeed("show", "--csv", "--tables", tables).out)))


def test_the_closing_table_sets_the_winner_beside_the_default_the_median_and_the_slowest(result, capsys):
    summarize([result])
    printed = " ".join(capsys.readouterr().out.split())
    assert "Slowest Median Default Tuned" in printed and "1.50 s 2.00 ms 2.00 ms 900 µs 2.22× 6" in printed
    assert "over the slowest working variant: 1666.67×" in printed and "noise" not in printed


def test_a_machine_that_slows_down_after_the_search_does_not_make_the_winner_look_slowest(tmp_path, capsys):
    search = {1: 2e-3, 2: 1e-3, 3: 2.2e-3}
    summarize([tune_toy(tmp_path, search, {how: 1.4 * time for how, time in search.items()})])
    assert "3.08 ms 2.80 ms 2.80 ms 1.40 ms 2.00×" in " ".join(capsys.readouterr().out.split())


def test_the_csv_has_every_trial_with_its_final_and_keeps_names_as_text(result):
    rows = {json.loads(row["params"])["how"]: row for row in trials(result.table.parent)}
    assert {how: float(row["time"]) for how, row in rows.items() if row["time"]} == pytest.approx(IN_THE_SEARCH)
    assert {how: float(row["final_time"]) for how, row in rows.items() if row["final_time"]} == {
        how: IN_THE_FINALS[how] for how in (1, 2, 3)
    }
    assert (rows[3]["outcome"], rows["wrong"]["failure"]) == ("winner", "wrong")
    assert rows[2]["outcome"] == "lucky in the search, slower in the finals"
    assert {row["name"] for row in rows.values()} == {f"'{NAME}"}
    assert run("show", "--csv", "--json").status == 2


def test_the_report_says_why_a_lucky_trial_lost(result):
    page = report(result.table.parent).read_text(encoding="utf-8")
    assert "the fastest of 3 finalists" in page
    assert "took 800 µs in the search. In the finals it took 1.20 ms to the winner&#39;s 900 µs" in page


def test_finals_that_are_damaged_or_of_another_winner_explain_nothing(result, tmp_path):
    shutil.copytree(result.table.parent, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob("trials/*/*.finals")
    for content in ("[", '{"winner": 1}', path.read_text().replace('"how": 3', '"how": 4')):
        path.write_text(content)
        assert not any(row["final_time"] for row in trials(tmp_path))


def test_the_first_releases_journals_are_listed_without_finals():
    rows = trials(ROOT / "tests/fixtures/format1/every_operator/tables")
    assert len(rows) == 20 and sum(row["outcome"] == "winner" for row in rows) == 10


def test_a_gain_within_the_noise_is_called_that_wherever_it_is_shown(tmp_path, capsys):
    result = tune_toy(tmp_path, {1: 1e-3, 2: 0.985e-3}, {})
    assert result.variant.params == {"how": 2} and result.within_noise
    summarize([result])
    page = report(tmp_path).read_text(encoding="utf-8")
    for text in (capsys.readouterr().out, succeed("show", "--tables", tmp_path).out, page):
        assert text.count("1.02×") == text.count("1.02× (within noise)") > 0


@pytest.mark.parametrize(("spread", "shown"), [(0.03, "1.10× "), (0.2, "1.10× (within noise)")])
def test_the_noise_is_the_spread_of_the_winners_samples(tmp_path, spread, shown):
    store(tmp_path, hardware(), [entry(layer(), hardware(), time=1e-3, default_time=1.1e-3, spread=spread)])
    printed = succeed("show", "--tables", tmp_path).out
    assert shown in printed and ("noise" in printed) == ("noise" in shown)


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in [*flags, f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_a_click_on_a_heading_sorts_the_trials_in_a_browser(result, browser):
    browser.get(report(result.table.parent).as_uri())
    table = browser.find_element("css selector", ".trials table")

    def sorted_by(heading, column):
        table.find_element("xpath", f".//button[text()='{heading}']").click()
        return [cell.text for cell in table.find_elements("css selector", f"td:nth-child({column})")]

    times = ["800 µs", "900 µs", "2.00 ms", "10.0 ms", "1.50 s"]
    assert sorted_by("Time", 4) == [*times, "-"]
    assert sorted_by("Time", 4) == [*reversed(times), "-"]
    assert sorted_by("Parameters", 3) == [f"how={how}" for how in (1, 2, 3, 4, 5, "wrong")]
    assert sorted_by("Trial", 1) == list("123456")
    assert browser.find_element("css selector", "h3").text.startswith(NAME)
    assert browser.title == "kernelwright tuning report"


def test_the_demo_times_the_winner_beside_the_textbook_method(tmp_path, capsys):
    kw.tune([layer(4, name="small")], tables=tmp_path, trials=2)
    runpy.run_path(str(ROOT / "examples/demo_gains.py"))["main"]("cpu", str(tmp_path))
    printed = " ".join(capsys.readouterr().out.split())
    for role in ("small winner", "default", "median tried", "slowest tried", "textbook method upscale"):
        assert role in printed
