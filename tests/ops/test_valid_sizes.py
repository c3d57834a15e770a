from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import symbol
from kernelwright.ops.valid_sizes import values_that_meet

HEIGHT, WIDTH = symbol("height", 256), symbol("width", 256)
TALL = Requirement(HEIGHT, ">=", 110, "tall")


def test_sizes_move_to_the_nearest_that_meet_the_requirements():
    rules = [
        TALL,
        Requirement(HEIGHT // 32 * 32, "==", HEIGHT, "a skip connection"),
        Requirement(WIDTH, "==", 300 * HEIGHT, "two inputs"),
    ]
    assert values_that_meet(rules[:2], {"height": 100, "width": 9}, nearest=True) == {"height": 128, "width": 9}
    assert values_that_meet(rules, {"height": 100, "width": 9}, nearest=True) == {"height": 128, "width": 38400}


def test_sizes_stay_round_and_in_proportion_by_default():
    assert values_that_meet([TALL], {"height": 64, "width": 32}) == {"height": 128, "width": 64}


def test_the_requirement_that_cannot_be_met_is_returned():
    short = Requirement(HEIGHT, "<=", 50, "short")
    for nearest in (False, True):
        assert values_that_meet([TALL, short], {"height": 100}, nearest=nearest) == short


def test_sizes_that_must_be_equal_move_together():
    rules = [
        Requirement(WIDTH, "==", 32, "a constant"),
        Requirement(HEIGHT, "==", symbol("other", 256), "two inputs"),
        Requirement(24, "==", HEIGHT, "another constant"),
    ]
    wanted = {"height": 256, "width": 256, "other": 256}
    assert values_that_meet(rules, wanted) == {"height": 24, "width": 32, "other": 24}
