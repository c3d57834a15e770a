<%namespace name="walk" file="/layers/sweep.mako"/>
${walk.vocabulary()}
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
const int from = ${reads[run.segment]};
const vfloat result = ${vectors.load(f"input{run.segment}", "from", run.length)};
</%walk:function>
