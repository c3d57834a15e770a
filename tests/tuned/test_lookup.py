import pytest

import kernelwright as kw
from kernelwright.gen.custom import Custom
from kernelwright.gen.kernel import Variant
from kernelwright.tuned import lookup
from kernelwright.tuned.lookup import MAX_DISTANCE, Lookup, distance
from kernelwright.tuned.table import Table, store
from tests.support.entries import entry, hardware

CHIP = hardware()
# It has another size, so it is similar to CHIP but no twin of it.
COUSIN = hardware("Cousin", cores=8)


class Rows(kw.CustomProblem):
    """A space that stays as it is whatever becomes of the built-in algorithms."""

    op = "lookup_rows"
    language = "c"
    template = "${signature} {}"
    parameters = {"tile": (1, 2, 4, 8, 16), "unroll": (1, 2)}

    size: int
    dtype: str = "f32"

    def arguments(self):
        return [kw.Argument("x", self.size), kw.Argument("y", self.size, role="output")]

    def legal(self, p):
        return self.size % p.tile == 0

    def launch(self, p):
        return self.size // p.tile


def tiled(tile):
    return Variant(Rows.op, {"tile": tile, "unroll": 1})


def table(device, *sizes_and_tiles, **changes):
    entries = [entry(Rows(size=size), device, tiled(tile), **changes) for size, tile in sizes_and_tiles]
    return Table(device, {e.key: e for e in entries})


def chosen(size, *tables, **fields):
    variant, origin = Lookup(CHIP, tables).choose(Rows(size=size, **fields))
    return variant.params["tile"], origin


def test_the_chain_is_tuned_nearest_similar_default():
    tables = [table(COUSIN, (64, 2)), table(CHIP, (128, 4)), table(CHIP, (64, 8))]
    outcomes = [chosen(64, *tables[:count]) for count in (3, 2, 1, 0)]
    assert outcomes == [(8, "tuned"), (4, "nearest"), (2, "similar"), (1, "default")]


def test_the_nearest_problem_with_a_legal_variant_lends_it():
    assert chosen(68, table(CHIP, (64, 16), (96, 4), (256, 2))) == (4, "nearest")


@pytest.fixture
def estimates(monkeypatch):
    """The estimated time of each tile; 1 for those that are left out."""
    times = {}
    monkeypatch.setattr(Custom, "cost", lambda self, problem, target, params: times.get(params["tile"], 1.0))
    return times


def test_the_lowest_estimate_of_the_default_and_the_near_entries_wins(estimates):
    near = table(CHIP, (80, 16), (96, 4), (256, 2))
    estimates.update({16: 1.25, 4: 0.9})
    assert chosen(64, near) == (4, "nearest")
    estimates.update({4: 1.25, 2: 1.25})
    assert chosen(64, near) == (1, "default")


def test_credit_grows_with_the_measured_speed_up_and_fades_with_distance(estimates):
    estimates[4] = 1.1
    assert chosen(64, table(CHIP, (80, 4), time=1.0, default_time=1.2)) == (4, "nearest")
    assert chosen(64, table(CHIP, (80, 4), time=1.0, default_time=None)) == (4, "nearest")
    assert chosen(64, table(CHIP, (80, 4), time=1.0, default_time=1.05)) == (1, "default")
    assert chosen(64, table(CHIP, (512, 4), time=1.0, default_time=1.2)) == (1, "default")
    assert chosen(64, table(COUSIN, (80, 4), time=1.0, default_time=1.2)) == (1, "default")


def test_no_estimate_overrules_the_problems_own_entry_of_this_device_or_a_twin(estimates):
    estimates.update({4: 10, 2: 0.5})
    near, no_gain = table(CHIP, (80, 2)), {"time": 1.0, "default_time": 1.0}
    assert chosen(64, near, table(CHIP, (64, 4), **no_gain)) == (4, "tuned")
    assert chosen(64, near, table(hardware("Twin"), (64, 4), **no_gain)) == (4, "similar")
    assert chosen(64, near, table(COUSIN, (64, 4))) == (2, "nearest")


@pytest.mark.parametrize(("tuned_side", "side"), [(64, 256), (256, 64)])
def test_streaming_is_not_borrowed_across_the_size_of_the_cache(tuned_side, side):
    tuned, problem = (kw.Upsample(input=(1, 64, n, n), scale=2) for n in (tuned_side, side))
    lender = entry(tuned, CHIP)
    variant, origin = Lookup(CHIP, [Table(CHIP, {lender.key: lender})]).choose(problem)
    assert (variant.params["stream"], origin) == (side > tuned_side, "default")


def test_a_cached_choice_does_not_outlive_the_times_that_it_rests_on():
    views = [Lookup(CHIP, [table(CHIP, (80, 4), default_time=seconds)]) for seconds in (1e-3, 2e-3)]
    assert views[0].fingerprint != views[1].fingerprint


def test_a_far_problem_or_another_dtype_lends_nothing():
    assert chosen(64, table(CHIP, (2**20, 4))) == (1, "default")
    assert chosen(64, table(CHIP, (64, 4)), dtype="f16") == (1, "default")


def test_images_and_volumes_lend_each_other_nothing():
    image = kw.Conv(input=(1, 32, 16, 16), out_channels=32, kernel=3).to_dict()
    volume, deeper = (kw.Conv(input=(1, 32, depth, 16, 16), out_channels=32, kernel=3).to_dict() for depth in (8, 16))
    assert distance(volume, deeper) == 1
    assert distance(image, volume) > MAX_DISTANCE


def test_the_same_chip_with_other_threads_comes_before_another_chip():
    assert chosen(64, table(COUSIN, (64, 2)), table(hardware(cores=16), (64, 4))) == (4, "similar")


def test_a_chip_with_other_registers_is_not_similar():
    assert chosen(64, table(hardware("Stranger", "neon"), (64, 2))) == (1, "default")


def test_the_users_table_comes_before_the_shipped_one(tmp_path, monkeypatch):
    monkeypatch.setattr(lookup, "SHIPPED", tmp_path / "shipped")
    store(tmp_path / "shipped", CHIP, table(CHIP, (64, 2), (32, 8)).entries.values())
    store(tmp_path / "own", CHIP, table(CHIP, (64, 4), time=1.0).entries.values())
    both = Lookup.open(CHIP, tmp_path / "own")
    assert [both.choose(Rows(size=size)) for size in (64, 32)] == [(tiled(4), "tuned"), (tiled(8), "tuned")]


def test_a_parameter_that_was_added_later_takes_its_default():
    older = table(CHIP, (64, 4))
    older.entries = {k: e._replace(variant=Variant(Rows.op, {"tile": 4})) for k, e in older.entries.items()}
    assert Lookup(CHIP, [older]).choose(Rows(size=64)) == (tiled(4), "tuned")


def test_an_entry_of_another_version_is_passed_over():
    assert chosen(64, table(CHIP, (64, 4), version=0)) == (1, "default")


@pytest.mark.parametrize(
    "variant",
    [tiled(3), tiled("4; abort()"), tiled(True), tiled(4.0), Variant(Rows.op, {"tiles": 4}), Variant("gone", {})],
    ids=str,
)
def test_a_value_outside_the_space_never_reaches_a_template(variant):
    edited = entry(Rows(size=64), CHIP)._replace(variant=variant)
    assert chosen(64, Table(CHIP, {edited.key: edited})) == (1, "default")
