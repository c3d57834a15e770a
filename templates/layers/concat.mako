## Each input is one segment of a row.
<%namespace name="sweep" file="sweep.mako"/>
<%sweep:kernel args="vectors, run">
    const int from = ${reads[run.segment]};
    const ${vectors.type} result = ${vectors.load(problem.inputs[run.segment].name, "from", run.length)};
</%sweep:kernel>
