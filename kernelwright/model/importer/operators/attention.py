"""ONNX's Attention and RotaryEmbedding, spelled out in simpler nodes.

`passes/attention.py` then makes one kernel of the first, unless the file asks for its scores.
"""

import math

from kernelwright.errors import InputError
from kernelwright.model.graph import CausalMask, MatMul, Padding, Softmax
from kernelwright.model.importer.operators.arrays import joined
from kernelwright.model.importer.operators.indexing import counting
from kernelwright.model.importer.source import Converter, Source, Span
from kernelwright.ops import fields
from kernelwright.ops.attention import MAX_DIAGONAL
from kernelwright.ops.indexing import Gather

_SWAP_HEADS = 0, 2, 1, 3
_WINDOW_SIDES = "left_window_size", "right_window_size"


def _by_heads(node: Source, x: str, attribute: str, heads: int | None) -> str:
    """As (batch, heads, sequence, head). A 3-D tensor is (batch, sequence, heads · head)."""
    shape = node.shape(x)
    if len(shape) == 4:
        return x
    if len(shape) != 3:
        raise InputError(f"{node.described(x)} must have three or four axes, not the shape {shape}")
    hidden = node.fixed(shape[2], f"the last axis of {node.described(x)}")
    if not heads or heads < 0 or hidden % heads:
        raise InputError(f"{attribute} must divide the last axis of {node.described(x)}, {hidden}, but is {heads}")
    return node.transposed(node.reshaped(x, (*shape[:2], heads, hidden // heads)), _SWAP_HEADS)


def _like_input(node: Source, y: str) -> str:
    """Undoes `_by_heads`, as it was done to the first input."""
    if len(node.shape()) == 4:
        return y
    batch, heads, length, width = node.shape(y)
    return node.reshaped(node.transposed(y, _SWAP_HEADS), (batch, length, heads * width))


class _Attention:
    """The scores are (batch, key heads, query heads for each, queries, keys), so keys broadcast to their group."""

    def __init__(self, node: Source) -> None:
        self.node, own_heads, shared_heads = node, node.attribute("q_num_heads"), node.attribute("kv_num_heads")
        if node.has_input(4) != node.has_input(5):
            raise InputError("it must have both past_key and past_value, or neither")
        q = _by_heads(node, node.inputs[0], "q_num_heads", own_heads)
        k, v = (self._with_past(_by_heads(node, node.inputs[i], "kv_num_heads", shared_heads), i) for i in (1, 2))
        batch, heads, self.queries, depth = node.shape(q)
        _, groups, self.keys, _ = node.shape(k)
        heads, groups = (node.fixed(count, "its number of heads") for count in (heads, groups))
        if heads % groups:
            raise InputError(f"its {groups} heads of keys must divide its {heads} heads of queries")
        for x, role, sizes in (
            (k, "keys", (batch, groups, self.keys, depth)),
            (v, "values", (batch, groups, self.keys)),
        ):
            for axis, size in enumerate(sizes):
                node.require(node.shape(x)[axis], "==", size, f"to match its other inputs, axis {axis} of its {role}")
        self.outer = batch, groups, heads // groups
        self.q = node.reshaped(q, (*self.outer, self.queries, depth))
        self.k, self.v = (node.reshaped(x, (*node.shape(x)[:2], 1, *node.shape(x)[2:])) for x in (k, v))
        self.past = node.shape(4)[2] if node.has_input(4) else 0
        self.valid = ""  # the number of keys that are not padding, for each sample
        if node.has_input(6):
            count = math.prod(node.shape(6))
            node.require(count, "==", batch, "to match its batch, the length of nonpad_kv_seqlen")
            self.valid = node.reshaped(node.inputs[6], (count, 1, 1, 1, 1))
        self.window = [fields.integer(side, node.attribute(side, -1), -1, MAX_DIAGONAL) for side in _WINDOW_SIDES]

    def _with_past(self, x: str, position: int) -> str:
        """The keys or the values after their past ones, which is also an output."""
        node = self.node
        if node.has_input(position + 3):
            x = joined(node, [node.inputs[position + 3], x], 2)
        node.further_output(position, x)
        return x

    def _masked(self, scores: str) -> str:
        """With attn_mask, which is padded if it is too short."""
        node, mask = self.node, self.node.inputs[3]
        if len(node.shape(mask)) > 4:
            raise InputError(f"its mask must have at most four axes, not the shape {node.shape(mask)}")
        batch, heads, queries, keys = (1,) * (4 - len(node.shape(mask))) + node.shape(mask)
        wanted = {"batch": self.outer[0], "heads": math.prod(self.outer[1:]), "queries": self.queries}
        for size, (role, own) in zip((batch, heads, queries), wanted.items(), strict=True):
            if size != 1:
                node.require(size, "==", own, f"to match its {role}, that axis of its mask")
        shape = batch, *((1, 1) if heads == 1 else self.outer[1:]), queries
        mask, is_boolean = node.reshaped(mask, (*shape, keys)), node.dtype_of(3) == "bool"
        if node.sizes.least(self.keys - keys) > 0:
            after, fill = (0, 0, 0, 0, self.keys - keys), 0 if is_boolean else -math.inf
            padding = Padding(before=(0,) * 5, after=after, mode="constant", fill=fill, inputs=[mask])
            mask = node.add(padding, (*shape, self.keys))
        elif keys != 1:
            node.require(keys, "==", self.keys, "to match its keys, the last axis of its mask")
        if is_boolean:
            return node.step("where", mask, scores, -math.inf)
        return node.step("add", scores, node.cast(mask, node.dtype))

    def _within_reach(self, scores: str) -> str:
        """Hides padding, and the keys that are too far before or after each query's own position."""
        node, (left, right) = self.node, self.window
        right = 0 if node.attribute("is_causal") else right
        if not self.valid and left < 0 and right < 0:
            return scores
        key = counting(node, self.keys, 0)
        if self.valid:
            scores = node.step("where", node.step("less", key, self.valid), scores, -math.inf)
        # The queries follow the past keys. With an outer cache, they are the last of the valid positions.
        is_shifted = self.valid and not node.has_input(4)

        def own(shift: int) -> str:
            first = shift - self.queries if is_shifted else shift + self.past
            positions = node.step("add", counting(node, self.queries, 1), node.as_operand(first))
            return node.step("add", positions, self.valid) if is_shifted else positions

        if left >= 0:
            scores = node.step("where", node.step("greater_equal", key, own(-left)), scores, -math.inf)
        if right < 0:
            return scores
        seen = node.step("less_equal", key, own(right))
        if is_shifted:
            return node.step("where", seen, scores, -math.inf)
        inputs = [seen, scores, node.new_constant(-math.inf, node.dtype)]
        mask = CausalMask(operator="where", diagonal=self.past + right, inputs=inputs)
        return node.add(mask, node.shape(scores), node.dtype)

    def result(self) -> str:
        node, (batch, groups, members) = self.node, self.outer
        node.attribute("softmax_precision")  # it is always f32
        shape, scale, cap = (*self.outer, self.queries, self.keys), node.attribute("scale"), node.attribute("softcap")
        if scale is None:
            scale = node.fixed(node.shape(self.q)[-1], "with no scale given, the size of a head") ** -0.5
        factors = [node.step("mul", self.q, scale), node.transposed(self.k, (0, 1, 2, 4, 3))]
        raw = node.add(MatMul(inputs=factors), shape)
        capped = node.step("mul", node.step("tanh", node.step("div", raw, cap)), cap) if cap else raw
        biased = self._within_reach(self._masked(capped) if node.has_input(3) else capped)
        weights = node.add(Softmax(axes=(4,), inputs=[biased]), shape)
        if node.has_input(3) or self.valid or self.window[0] >= 0:  # a row may be wholly masked
            weights = node.step("where", node.step("is_nan", weights), 0, weights)
        mode = fields.integer("qk_matmul_output_mode", node.attribute("qk_matmul_output_mode", 0), 0, 3)
        node.further_output(3, (raw, capped, biased, weights)[mode], (batch, groups * members, *shape[3:]))
        matrix = self.queries, node.shape(self.v)[-1]
        y = node.add(MatMul(inputs=[weights, self.v]), (*self.outer, *matrix))
        return _like_input(node, node.reshaped(y, (batch, groups * members, *matrix)))


def rotary_embedding(node: Source, x: str) -> str:
    """Each pair of a head's first columns is turned by an angle, whose cosine and sine are given."""
    x = _by_heads(node, x, "num_heads", node.attribute("num_heads"))
    head = node.fixed(node.shape(x)[-1], "the size of a head")
    turned = node.attribute("rotary_embedding_dim") or head
    if turned % 2 or not 0 < turned <= head:
        raise InputError(f"it must turn an even number of a head's {head} columns, not {turned}")
    pairs = turned // 2

    def for_each_token(cache: str) -> str:
        rank = 2 if node.has_input(3) else 3
        if len(node.shape(cache)) != rank or node.shape(cache)[-1] != pairs:
            raise InputError(f"its caches must have {rank} axes and {pairs} columns, not the shape {node.shape(cache)}")
        tokens = node.shape(3) if node.has_input(3) else node.shape(cache)[:2]
        if len(tokens) != 2:
            raise InputError(f"its position_ids must have two axes, not the shape {tokens}")
        if node.has_input(3):
            count, dtype = math.prod(tokens), node.dtype_of(cache)
            rows = Gather(input=node.shape(cache), dtype=dtype, axis=0, selection=(count, pairs), indices=(count, 1, 1))
            (cache,) = node.operation(rows, cache, node.inputs[3])
        return node.reshaped(cache, (tokens[0], 1, tokens[1], pairs))

    cosine, sine = map(for_each_token, node.inputs[1:3])
    interleaved = node.attribute("interleaved")
    spans = (Span(0, pairs, 2), Span(1, pairs, 2)) if interleaved else (Span(0, pairs), Span(pairs, pairs))
    a, b = (node.sliced(x, {3: span}) for span in spans)
    parts = [
        node.step("sub", node.step("mul", a, cosine), node.step("mul", b, sine)),
        node.step("add", node.step("mul", a, sine), node.step("mul", b, cosine)),
    ]
    if interleaved:
        side_by_side = joined(node, [node.reshaped(part, (*node.shape(part), 1)) for part in parts], 4)
        parts = [node.reshaped(side_by_side, (*node.shape(side_by_side)[:3], turned))]
    if turned < head:
        parts.append(node.sliced(x, {3: Span(turned, head - turned)}))
    return _like_input(node, joined(node, parts, 3))


CONVERTERS: dict[str, Converter] = {
    "Attention": lambda node, x: _Attention(node).result(),
    "RotaryEmbedding": rotary_embedding,
}
