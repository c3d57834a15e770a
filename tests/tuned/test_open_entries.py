import pytest

from kernelwright.backends.cache import Cache
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.ops.arrays import Concat
from kernelwright.ops.reduction import Softmax
from kernelwright.ops.sizes import symbol
from kernelwright.runtime.kernels import cached_kernel, cached_ranges
from kernelwright.tuned.layers import elements
from kernelwright.tuned.lookup import Lookup, choice_at
from kernelwright.tuned.table import Table, read_table, store
from tests.support.entries import entry, hardware, layer

CHIP = hardware()


def join(rows, width=32):
    return Concat(input=(rows, width), axis=1, others=(width,))


def with_task(task):
    default = VariantSpace(join(64), CHIP.target).default()
    return type(default)(default.algorithm, {**default.params, "task": task})


def lookup_of(*problems_and_tasks):
    entries = [entry(problem, CHIP, with_task(task)) for problem, task in problems_and_tasks]
    return Lookup(CHIP, [Table(CHIP, {e.key: e for e in entries})])


def test_an_open_entry_is_found_whatever_the_symbols_and_their_typical_values():
    lookup = lookup_of((join(symbol("height", 64)), 1024))
    for rows in (symbol("h", 64), symbol("length", 100_000), (symbol("h", 9) + 1) // 2 * symbol("w", 3)):
        assert lookup.ranges(join(rows)) == [(0, (with_task(1024), "tuned"))]
        assert lookup.measured(join(rows)).variant == with_task(1024)
    assert lookup.choose(join(symbol("height", 64), width=48)).origin != "tuned"


def test_ranges_meet_between_the_sizes_whose_winners_differ():
    lookup = lookup_of(*((join(symbol("n", n)), task) for n, task in ((1600, 2048), (10, 1024), (100, 1024))))
    problem = join(symbol("rows", 1000))
    ranges = lookup.ranges(problem)
    assert len(ranges) == 2
    tasks = [choice_at(ranges, elements(join(rows))).variant.params["task"] for rows in (1, 400, 401, 10**6)]
    assert tasks == [1024, 1024, 2048, 2048]
    for _ in ("computed", "read back"):
        assert cached_ranges(problem, lookup, Cache()) == ranges
        assert lookup.choose(problem) == (with_task(2048), "tuned")


def test_fixed_and_open_entries_lend_to_each_other_at_the_typical_sizes():
    near, far = symbol("n", 70), symbol("n", 2**20)
    assert lookup_of((join(64), 1024)).ranges(join(near)) == [(0, (with_task(1024), "nearest"))]
    assert lookup_of((join(64), 1024)).choose(join(far)).origin == "default"
    assert lookup_of((join(near), 1024)).choose(join(70)) == (with_task(1024), "nearest")
    assert lookup_of((join(far), 1024)).choose(join(70)).origin == "default"


@pytest.mark.parametrize("profile", ["avx2", "desktop-gpu"])
def test_an_open_layer_takes_a_whole_image_of_scratch_only_from_its_own_entry(profile, monkeypatch):
    monkeypatch.setattr(VariantSpace, "cost", lambda self, variant: 1.0)  # so any credited entry beats the default
    device, opened = hardware(profile=profile), layer(symbol("side", 17))

    def chosen(problem, tuned):
        variant = next(v for v in VariantSpace(tuned, device.target).guesses() if v.algorithm == "upscale")
        stored = entry(tuned, device, variant)
        choice = Lookup(device, [Table(device, {stored.key: stored})]).choose(problem)
        return choice.variant.algorithm == "upscale", choice.origin

    assert chosen(layer(17), tuned=layer(16)) == (True, "nearest")
    assert chosen(opened, tuned=layer(16)) == (False, "default")
    assert chosen(opened, tuned=opened) == (True, "tuned")


def test_a_table_has_one_entry_for_a_layer_at_one_size(tmp_path):
    sizes = symbol("a", 64), symbol("b", 32) * 2, 64, symbol("a", 65)
    path = store(tmp_path, CHIP, [entry(join(rows), CHIP, with_task(1024)) for rows in sizes])
    assert len(read_table(path).entries) == 3


def test_a_winner_is_rendered_as_it_was_measured_even_if_other_typical_sizes_rule_it_out():
    tuned, loaded = (Softmax(input=(1, size), axes=(1,)) for size in (symbol("n", 70_001), (symbol("m", 8) + 1) // 2))
    space = VariantSpace(loaded, CHIP.target)
    winner = next(variant for variant in VariantSpace(tuned, CHIP.target).all() if not space.admit(variant))
    stored = entry(tuned, CHIP, winner)
    for _ in ("computed", "read back"):
        ((_, (variant, origin)),) = cached_ranges(loaded, Lookup(CHIP, [Table(CHIP, {stored.key: stored})]), Cache())
        assert (variant, origin) == (winner, "tuned")
        kernel, measured = cached_kernel(loaded, CHIP.target, variant, Cache()), render(tuned, CHIP.target, winner)
        assert kernel.at({"m": 19}).digest == measured.at({"n": 10}).digest
        assert kernel.buffers[0].size == loaded.inputs[0].size
