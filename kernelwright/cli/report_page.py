"""What the report says of each device and each entry."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mako.template import Template

from kernelwright.backends import backend_for, present_devices
from kernelwright.backends.device import Device
from kernelwright.cli import formatting, models, report_charts, terminal
from kernelwright.errors import Error
from kernelwright.gen.render import render
from kernelwright.model.profiles import read_profiles
from kernelwright.ops import Problem
from kernelwright.tuned.lookup import in_force
from kernelwright.tuned.table import Entry, Hardware, Table
from kernelwright.tuner.ceilings import Ceilings, record_ceilings, stored_ceilings
from kernelwright.tuner.journal import read_history
from kernelwright.tuner.results import Trial
from kernelwright.tuner.search_state import as_config
from kernelwright.tuner.surrogate import importance

_PAGE = Path(__file__).with_name("report.html.mako")


@dataclass(frozen=True)
class EntryView:
    entry: Entry
    label: str
    form: str
    fields: str
    rate: str
    share: float | None  # of the ceiling that bounds the problem
    ceiling: str  # "FMA" or "copy"
    trials: int
    failures: dict[str, list[Trial]]
    chart: str | None
    source: str | None
    no_source: str  # why there is none


@dataclass(frozen=True)
class DeviceView:
    hardware: Hardware
    toolchains: str
    ceilings: Ceilings | None
    speedup: float | None
    entries: list[EntryView]


def report_page(folder: Path, tables: Sequence[Table]) -> str:
    with terminal.progress_bars() as bars:
        task = bars.add_task("Drawing", total=sum(len(table.entries) for table in tables), status="")
        devices = []
        for table in tables:
            ceilings, views = _ceilings(folder, table.hardware), []
            for entry in formatting.by_name(table):
                views.append(_entry_view(folder, table.hardware, entry, ceilings))
                bars.advance(task)
            gains = [e.default_time / e.time for e in table.entries.values() if e.default_time]
            toolchains = "; ".join(sorted({entry.toolchain for entry in table.entries.values()}))
            mean = statistics.geometric_mean(gains) if gains else None
            devices.append(DeviceView(table.hardware, toolchains, ceilings, mean, views))
    # Every expression in the page is escaped, so names stay text.
    template = Template(_PAGE.read_text(encoding="utf-8"), default_filters=["str", "h"], strict_undefined=True)
    return str(template.render(devices=devices, profiles=read_profiles(folder), formatting=formatting, models=models))


def _ceilings(folder: Path, hardware: Hardware) -> Ceilings | None:
    """As tuning recorded them. A short run records none: then they are measured now, if the device is here."""
    if stored_ceilings(folder, hardware) is None:
        try:
            if device := _present(hardware):
                record_ceilings(folder, device)
        except Error as error:
            terminal.notice(f"the ceilings of {hardware} could not be measured: {error}")
    return stored_ceilings(folder, hardware)


def _present(hardware: Hardware) -> Device | None:
    found, _ = present_devices(backend_for(hardware.target.language), hardware.target.cores)
    return next((device for device in found if device.hardware.identity == hardware.identity), None)


def _entry_view(folder: Path, hardware: Hardware, entry: Entry, ceilings: Ceilings | None) -> EntryView:
    problem = formatting.known_problem(entry.problem)
    history = read_history(folder, hardware, entry.problem)
    failures: dict[str, list[Trial]] = defaultdict(list)
    for trial in history:
        if trial.failure:
            failures[trial.failure].append(trial)
    times = [math.inf if trial.time is None else trial.time for trial in history]
    weights = importance([as_config(trial.variant) for trial in history], times)
    share, ceiling = None, ""
    if problem and ceilings:
        floors = {"FMA": problem.flops / ceilings.flops, "copy": problem.bytes_moved / ceilings.bandwidth}
        ceiling = max(floors, key=floors.__getitem__)
        share = floors[ceiling] / entry.time
    source, no_source = _winning_source(problem, hardware, entry)
    return EntryView(
        entry=entry,
        label=terminal.printable(formatting.label(entry)),
        form=formatting.form(entry.problem),
        fields="  ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in entry.problem.items()),
        rate=formatting.rate(problem, entry.time),
        share=share,
        ceiling=ceiling,
        trials=len(history),
        failures=dict(failures),
        chart=report_charts.entry_chart(entry, history, weights) if any(map(math.isfinite, times)) else None,
        source=source,
        no_source=no_source,
    )


def _winning_source(problem: Problem | None, hardware: Hardware, entry: Entry) -> tuple[str | None, str]:
    if problem is None:
        return None, "This operator is not built in. Name the file that defines it with --kernels."
    try:
        if not in_force(entry, problem, hardware.target):
            return None, "The kernel has changed since this entry was tuned, so plans pass it over. Tune it again."
        return render(problem, hardware.target, entry.variant).source, ""
    except Error as error:
        return None, str(error)
