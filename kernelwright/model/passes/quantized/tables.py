"""Finds the parts of a formula that go from one byte to another, and computes them for all 256 values at load.

An activation of a quantized tensor is then one look-up, however many steps and roundings the file spells it in.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernelwright.model.graph import Chain
from kernelwright.ops.dtypes import Array, is_floating
from kernelwright.ops.elementwise import DEQUANTIZE, TABLE_SIZE, quantizing_operator

# Between two roundings, these cost no more than a look-up.
_CHEAP = (DEQUANTIZE, "add", "sub", "mul", "div", "relu", "clip", "leaky_relu", "prelu", "abs")


class Tabulated(NamedTuple):
    """A value of a formula that depends on at most one u8 value."""

    byte: str  # the name of that u8 value; empty for a constant
    values: Array  # for each of its 256 values
    pays: bool = False  # whether the steps that lead to it cost more than a look-up


def tabulate(chain: Chain, input_dtypes: Mapping[str, str]) -> dict[str, Tabulated]:
    """The steps that are quicker as a look-up in a table of u8."""
    every_byte = np.arange(TABLE_SIZE, dtype=np.uint8)
    known = {name: Tabulated(name, every_byte) for name, dtype in input_dtypes.items() if dtype == "u8"}
    for name, constant in zip(chain.formula.constants, chain.constants, strict=True):
        known |= {name: Tabulated("", constant.reshape(()))} if constant.size == 1 else {}
    tables = {}
    for position, step in enumerate(chain.formula):
        name, rounds = f"step{position}", step[0] == quantizing_operator("u8")
        operands = [known[operand] for operand in step.operands if operand in known]
        indices = {operand.byte for operand in operands} - {""}
        if len(operands) < len(step.operands) or len(indices) != 1:
            known |= {name: Tabulated(name, every_byte)} if rounds else {}
            continue
        with np.errstate(all="ignore"):
            values = np.asarray(step.operator.reference(*(operand.values for operand in operands), *step.numbers))
            values = values.astype(np.float32) if is_floating(values.dtype) else values
        pays = any(operand.pays for operand in operands)
        known[name] = Tabulated(indices.pop(), values, pays or step[0] not in _CHEAP)
        if rounds and pays:
            tables[name] = known[name]
    return tables
