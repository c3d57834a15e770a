<%namespace name="walk" file="/layers/sweep.mako"/>
<%namespace name="mean" file="/layers/mean.mako"/>
<%
    (height, width), (top, left, _, _) = problem.input[2:], problem.windows.pads
    rows, columns = problem.counted(0), problem.counted(1)
%>
${walk.vocabulary()}
${mean.vocabulary()}
<%walk:function sweep="${sweeps[0]}" args="vectors, run">
const int image = ${places[0]} * ${height * width * pixel}${" + column" if problem.layout == "NHWC" else ""};
vfloat sum = ${vectors.splat("0.0f")};
int cells = 0;
for (int ky = 0; ky < ${problem.kernel[0]}; ky++) {
    const int iy = ${places[1]} * ${problem.stride[0]} + ky * ${problem.dilation[0]} - ${top};
    for (int kx = 0; kx < ${problem.kernel[1]}; kx++) {
        const int ix = ${places[2]} * ${problem.stride[1]} + kx * ${problem.dilation[1]} - ${left};
        cells += iy >= ${rows.start} && iy < ${rows.stop} && ix >= ${columns.start} && ix < ${columns.stop};
        if (iy < 0 || iy >= ${height} || ix < 0 || ix >= ${width}) continue;
        const int from = image + (iy * ${width} + ix) * ${pixel};
        sum += ${mean.term(vectors.load("x", "from", run.length, lane_stride))};
    }
}
const vfloat result = ${mean.result("sum / (float)cells")};
</%walk:function>
