<%namespace name="positions" file="positions.mako"/>
<%positions:kernel>
    y[position] = position;
</%positions:kernel>
