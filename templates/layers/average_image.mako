<%namespace name="walk" file="/layers/sweep.mako"/>
<%namespace name="mean" file="/layers/mean.mako"/>
<% image_size, partials = stripes.area * stripes.pixel, stripes.blocks * stripes.pixels %>
${walk.vocabulary()}
${mean.vocabulary()}

/* Each block of up to ${terms} stripes, of ${stripes.pixels} pixels each, is summed into one stripe. */
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
const int image = (int)(row / ${stripes.blocks}) * ${image_size} + column, first = (int)(row % ${stripes.blocks}) * ${terms};
vfloat result = ${vectors.splat("0.0f")};
for (int stripe = first; stripe < MIN(first + ${terms}, ${stripes.number}); stripe++) {
    const int from = image + stripe * ${stripes.width};
    result += ${mean.term(vectors.load("x", "from", run.length))};
}
</%walk:function>

/* The pixels of those sums, and the pixels after the last whole stripe. */
<%walk:function sweep="${sweeps[1]}" args="vectors, run">
vfloat sum = ${vectors.splat("0.0f")};
for (int pixel = 0; pixel < ${partials}; pixel++) {
    const int from = ((int)row * ${partials} + pixel) * ${stripes.pixel} + column;
    sum += ${vectors.load("partial", "from", run.length)};
}
for (int pixel = ${stripes.number * stripes.pixels}; pixel < ${stripes.area}; pixel++) {
    const int from = (int)row * ${image_size} + pixel * ${stripes.pixel} + column;
    sum += ${mean.term(vectors.load("x", "from", run.length))};
}
const vfloat result = ${mean.result(f"sum / {dialect.number(stripes.area)}")};
</%walk:function>
