## What a template that is shared between languages may use: vfloat, a vector of `lanes` floats, INLINE, MIN and MAX.
## With `functions`, also what `Vectors.call` spells.
<%page args="lanes, functions=False"/>
<%namespace name="vector" file="vector.mako"/>
<%namespace name="math" file="functions.mako"/>
${vector.basics(lanes)}
% for dtype in dialect.dtypes:
${vector.elements(dtype, lanes)}
% endfor
% if functions:
${math.functions()}
% endif
