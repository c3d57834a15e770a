<%namespace name="positions" file="positions.mako"/>
<%positions:kernel>
    % for value in values:
        if (position == ${loop.index}) y[position] = ${value};
    % endfor
</%positions:kernel>
