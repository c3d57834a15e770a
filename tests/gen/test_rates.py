"""Each class of target has its own rates, and they are no part of its stored form."""

from dataclasses import replace

from kernelwright.gen.target import PROFILES, Target


def test_nvidia_cards_differ_in_shared_memory():
    a100 = PROFILES["nvidia"]
    consumer, h100 = replace(a100, cores=128), replace(a100, cores=132, features=a100.features | {"sm_90"})
    assert consumer.rates.shared_memory < a100.rates.shared_memory < h100.rates.shared_memory


def test_bandwidth_grows_with_the_compute_units():
    for target in PROFILES.values():
        assert replace(target, cores=2).rates.bandwidth < replace(target, cores=16).rates.bandwidth


def test_rates_are_not_stored():
    for target in PROFILES.values():
        stored = target.to_dict()
        assert Target.from_dict(stored).rates == target.rates
        assert "rates" not in stored
