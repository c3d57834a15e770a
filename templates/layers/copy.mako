<%namespace name="walk" file="/layers/sweep.mako"/>
${walk.vocabulary()}
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
const int from = ${read.at};
const vfloat result = ${vectors.load("x", "from", run.length, read.stride)};
</%walk:function>
