## A scalar of the inputs or the weights is two bf16 values in the bits of a float, which is only ever copied. The
## instructions multiply both, and add them to a real float. They take subnormal numbers for zero.
<%namespace name="by_lane" file="by_lane.mako"/>
<%namespace name="matrices" file="matrices.mako"/>
<%namespace name="pairs" file="/dialects/c/pairs.mako"/>

% if schedule.arithmetic.steps == "matrix":
    ${matrices.functions("bfmmla %0.4s, %1.8h, %2.8h")}
% elif target.is_arm:
    % for lane in range(4):
        ${by_lane.function(lane, f"bfdot %0.4s, %1.8h, %2.2h[{lane}]")}
    % endfor
% else:
    ${pairs.on_x86()}
    INLINE vec multiply_add(vec sum, vec inputs, vec weights) { DOT_BF16(sum, inputs, weights); return sum; }
% endif

<%include file="pair_loads.mako"/>
