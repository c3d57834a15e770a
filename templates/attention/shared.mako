## What attention's templates have in common.

<%def name="sizes()">\
${dialect.constants(QUERIES=problem.queries, KEYS=problem.keys, DEPTH=problem.depth, WIDTH=problem.width)}
% if problem.diagonal is not None:
${dialect.constants(DIAGONAL=problem.diagonal)}
% endif
</%def>

## An input of the formula, from its values as floats.
<%def name="declare(words, matrix, floats)">
const ${dialect.vectors_for(words.lanes, matrix.dtype).type} ${words.variable(matrix.name)} = \
${words.cast(floats, "f32", matrix.dtype)};
</%def>
