<%namespace name="sweep" file="sweep.mako"/>
<%sweep:kernel args="vectors, run">
    const int from = ${read.at};
    const vfloat result = ${vectors.load("x", "from", run.length, read.stride)};
</%sweep:kernel>
