"""The sizes at which the self-test runs a model with open sizes."""

from collections.abc import Mapping, Sequence

from kernelwright.errors import InputError
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import SizeProgram

# The search for a valid value goes this far to either side of the wanted one.
_REACH = 1024


def check_sizes(typical: Mapping[str, int], requirements: Sequence[Requirement]) -> list[dict[str, int]]:
    """Up to three values for the symbols that meet the requirements: near the typical ones, and two smaller ones.

    Where the requirements allow it, the smaller ones are odd, differ between the axes, and have a batch above 1.
    """
    program, names = SizeProgram(list(typical), requirements, ()), list(typical)

    def refusal(values: Mapping[str, int]) -> InputError | None:
        try:
            program(values)
        except InputError as error:
            return error
        return None

    def moved(values: dict[str, int], group: Sequence[str], wanted: Mapping[str, int]) -> dict[str, int]:
        """Scales the group's symbols together, so that the largest comes as near as it can to its wanted value."""
        lead = max(group, key=values.__getitem__)
        for distance in sorted(range(max(-_REACH, 1 - wanted[lead]), _REACH), key=abs):
            scaled = {name: max(1, values[name] * (wanted[lead] + distance) // values[lead]) for name in group}
            if not refusal(values | scaled):
                return values | scaled
        return values

    if not names:
        return [{}]
    found = [moved(dict(typical), names, typical)]
    if error := refusal(found[0]):
        raise InputError(f"no size near the typical ones suits the model ({error}); give fixed sizes with --shape")
    for divisor, batch in ((8, 1), (3, 2)):
        odd = {name: (found[0][name] // divisor + 2 * number) | 1 for number, name in enumerate(names)}
        wanted = {name: odd[name] if found[0][name] > 8 else batch for name in names}
        # Symbols that must agree can only move together. The others then move one by one.
        values = moved(found[0], names, wanted)
        for name in names:
            values = moved(values, [name], wanted)
        found += [values] * (values not in found)
    return found
