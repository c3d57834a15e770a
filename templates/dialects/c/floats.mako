## What a template that is shared between languages may use: vfloat, a vector of `lanes` floats, INLINE, MIN and MAX.
## With `functions`, also what `Vectors.call` spells.
## With `integers` or a buffer of them, also what lanes of those need.
<%page args="lanes, functions=False, integers=False"/>
<%namespace name="vector" file="vector.mako"/>
<%namespace name="whole" file="integers.mako"/>
<%namespace name="math" file="functions.mako"/>
${vector.basics(lanes)}
% if integers or dialect.has_integers:
${whole.integers(lanes)}
% endif
% for dtype in dialect.dtypes:
${vector.elements(dtype, lanes)}
% endfor
% if functions:
${math.functions()}
% endif
