import math

import kernelwright as kw
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuned.table import Hardware
from kernelwright.tuner import search_state
from kernelwright.tuner.search_space import TemplateSpace
from tests.tuner.toy import Toy

PROBLEM = kw.ConvTranspose(input=(1, 8, 6, 6), out_channels=8, kernel=2, stride=2, layout="NHWC")


def test_a_space_listed_in_steps_is_the_whole_legal_space():
    target = PROFILES["desktop-gpu"]
    space, whole = TemplateSpace(PROBLEM, Hardware("GPU", target)), set(VariantSpace(PROBLEM, target).all())
    default = space.default
    space.extend(0, [default])
    near = {v for v in whole if v.algorithm == default.algorithm and len(v.params.items() - default.params.items()) < 2}
    assert near <= space.listed.keys() < whole
    assert not space.all_listed
    space.extend(math.inf)
    assert space.all_listed
    assert space.listed.keys() == whole


def test_a_search_goes_on_while_its_space_is_being_listed(variants, tables, monkeypatch):
    monkeypatch.setattr(search_state, "LISTING_SECONDS", 0)
    variants(200, 100, 5, 300)
    (result,) = kw.tune([Toy()], tables=tables)
    assert (result.trials, result.variant.params) == (4, {"how": 5})
