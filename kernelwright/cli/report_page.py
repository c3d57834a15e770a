"""Gathers what the report says of each model, device and entry, and fills in the page."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mako.template import Template

from kernelwright.backends import backend_for, present_devices
from kernelwright.cli import formatting, models, report_charts, report_tables, terminal
from kernelwright.cli.evidence import Evidence
from kernelwright.cli.report_tables import Grid
from kernelwright.errors import Error, printable
from kernelwright.gen.render import render
from kernelwright.model.profiles import Profile, read_profiles
from kernelwright.ops import Problem
from kernelwright.tuned.layers import readable_json
from kernelwright.tuned.lookup import in_force
from kernelwright.tuned.table import Entry, Hardware, Table
from kernelwright.tuner.ceilings import Ceilings, record_ceilings, stored_ceilings
from kernelwright.tuner.results import LEAST_NOISE, Trial
from kernelwright.tuner.search_state import as_config
from kernelwright.tuner.surrogate import importance

_COLUMNS_NOTE = (
    "Slowest and Median are among the working variants that the search tried, scaled by how the default's time changed "
    f"between the search and the finals. A speed-up is within noise if it is under {LEAST_NOISE:.0%}, or under the "
    "spread of the winner's samples. The spread is their interquartile range; ± gives half of it."
)
_SHARE_NOTE = (
    "A share can exceed 100%: Winograd saves products, f16 and 8-bit units outrun f32, and small tensors stay in cache."
)


@dataclass(frozen=True)
class ProfileView:
    model: str
    device: str
    summary: str
    layers: Grid


@dataclass(frozen=True)
class EntryView:
    anchor: str
    label: str
    time: str
    fields: str
    winner: str
    chart: str | None
    explanation: list[str]
    finals: Grid
    trials: Grid
    failures: dict[str, list[Trial]]
    source: str | None
    why_no_source: str


@dataclass(frozen=True)
class DeviceView:
    hardware: Hardware
    summary: str
    overview: Grid
    notes: list[str]
    entries: list[EntryView]


def report_page(folder: Path, tables: Sequence[Table]) -> str:
    with terminal.progress_bars() as bars:
        task = bars.add_task("Drawing", total=sum(len(table.entries) for table in tables), status="")
        devices = [_device_view(folder, table, n, lambda: bars.advance(task)) for n, table in enumerate(tables)]
    profiles = list(map(_profile_view, read_profiles(folder)))
    page, style, script = (
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("report.html.mako", "report.css", "report.js")
    )
    # Users' text is escaped. In addition, the browser is told to load nothing and to run no script but this one.
    checksum = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{checksum}'"
    template = Template(page, default_filters=["str", "h"], strict_undefined=True)
    text = template.render(devices=devices, profiles=profiles, policy=policy, style=style, script=script)
    return str(text).rstrip() + "\n"


def _profile_view(profile: Profile) -> ProfileView:
    inputs = ", ".join(f"{name}: {'×'.join(map(str, shape))}" for name, shape in profile.inputs.items())
    summary = f"{inputs}. {models.profile_summary(profile)}"
    return ProfileView(profile.model, profile.device, summary, report_tables.layers_grid(profile))


def _device_view(folder: Path, table: Table, number: int, advance: Callable[[], None]) -> DeviceView:
    hardware, ceilings = table.hardware, _ceilings(folder, table.hardware)
    rows, views, notes = [], [], [_COLUMNS_NOTE]
    for index, entry in enumerate(formatting.by_name(table)):
        evidence, problem = Evidence(folder, hardware, entry), formatting.known_problem(entry.problem)
        timed = problem.at_typical_sizes if problem else None
        anchor, share = f"entry-{number}-{index}", report_tables.ceiling_share(timed, entry.time, ceilings)
        rows.append(report_tables.overview_row(evidence, timed, share, anchor))
        views.append(_entry_view(evidence, problem, hardware, anchor))
        if (share.value or 0) > 1:
            notes = [_COLUMNS_NOTE, _SHARE_NOTE]
        advance()
    overview = Grid(report_tables.OVERVIEW_COLUMNS, rows)
    return DeviceView(hardware, _device_summary(table, ceilings), overview, notes, views)


def _device_summary(table: Table, ceilings: Ceilings | None) -> str:
    entries = table.entries.values()
    sentences = ["; ".join(sorted({entry.toolchain for entry in entries}))]
    if ceilings:
        flops, bandwidth = (formatting.three_digits(rate / 1e9) for rate in ceilings)
        sentences.append(f"Measured ceilings: {flops} GFLOP/s of f32 FMA, {bandwidth} GB/s of copy")
    else:
        sentences.append("No ceilings were measured: make the report on that device, or bring its trials folder")
    if mean := formatting.mean_speedup((entry.default_time, entry.time, entry.spread) for entry in entries):
        sentences.append(f"Speed-up over the default: {mean}")
    return ". ".join(sentences) + "."


def _ceilings(folder: Path, hardware: Hardware) -> Ceilings | None:
    """The recorded ceilings. A short tuning run records none; they are then measured now, if the device is here."""
    if ceilings := stored_ceilings(folder, hardware):
        return ceilings
    try:
        present, _ = present_devices(backend_for(hardware.target.language), hardware.target.cores)
        for device in present:
            # The table may be for a lesser instruction set than the device's best.
            same = (device.hardware.name, device.target.cores) == (hardware.name, hardware.target.cores)
            if device.hardware.identity == hardware.identity or (same and device.target.runs(hardware.target)):
                if not stored_ceilings(folder, device.hardware):
                    record_ceilings(folder, device)
                return stored_ceilings(folder, device.hardware)
    except Error as error:
        terminal.notice(f"the ceilings of {hardware} could not be measured: {error}")
    return None


def _entry_view(evidence: Evidence, problem: Problem | None, hardware: Hardware, anchor: str) -> EntryView:
    entry, history = evidence.entry, evidence.history
    failures: dict[str, list[Trial]] = defaultdict(list)
    for trial in history:
        if trial.failure:
            failures[trial.failure].append(trial)
    times = [math.inf if trial.time is None else trial.time for trial in history]
    weights = importance([as_config(trial.variant) for trial in history], times)
    source, why_no_source = _winning_source(problem, hardware, entry)
    return EntryView(
        anchor=anchor,
        label=printable(f"{formatting.label(entry)} {formatting.open_shape(entry.problem)}".rstrip()),
        time=formatting.with_spread(entry.time, entry.spread),
        fields="  ".join(
            f"{key}={readable_json(value, separators=(',', ':'))}" for key, value in entry.problem.items()
        ),
        winner=str(entry.variant),
        chart=report_charts.entry_chart(evidence, weights) if evidence.slowest_time else None,
        explanation=evidence.explanation(),
        finals=report_tables.finals_grid(evidence),
        trials=report_tables.trials_grid(evidence),
        failures=dict(failures),
        source=source,
        why_no_source=why_no_source,
    )


def _winning_source(problem: Problem | None, hardware: Hardware, entry: Entry) -> tuple[str | None, str]:
    """Returns the source, or else None and the reason."""
    if problem is None:
        return None, "This operator is not built in. Name the file that defines it with --kernels."
    try:
        if not in_force(entry, problem, hardware.target):
            return None, "The kernel has changed since this entry was tuned, so plans ignore it. Tune it again."
        return render(problem, hardware.target, entry.variant).source, ""
    except Error as error:
        return None, str(error)
