<%namespace name="positions" file="positions.mako"/>
<%positions:kernel>
    /* The first element at which the running total passes `position`. */
    int first = 0;
    for (int span = ${elements}; span > 1; span -= span / 2)
        first += totals[first + span / 2 - 1] <= position ? span / 2 : 0;
    % for place in places:
        y[${loop.index} * LENGTH + position] = ${place};
    % endfor
</%positions:kernel>
