## Depthwise convolution: gemm.mako with two of its blocks replaced. See gen/conv/c/depthwise.py.
<%! from kernelwright.gen.expressions import Expr %>
<%inherit file="gemm.mako"/>

<%block name="slice_inputs">
    /* A slice reads only the input channels that match its output channels. */
    const scalar *slice_inputs = inputs + slice_channel(slice);
</%block>

<%block name="multiply_tap">
    /* Each channel has one weight for this tap, so inputs and weights are multiplied lane by lane. */
    % for v in range(schedule.vectors):
        const vec w${v} = load_vec(${Expr("weights") + v * schedule.lanes});
    % endfor
    % for m, v in schedule.sums:
        <% at = Expr("tap") + v * schedule.lanes %>
        sum${m}_${v} = multiply_add(sum${m}_${v}, load_vec(position${m} + ${at}), w${v});
    % endfor
    weights += NR;
</%block>
