## compensated.mako for weights that keep their zero point too, which the microkernel then needs.
<%inherit file="compensated.mako"/>
<%def name="parameters()">${parent.parameters()} int weight_zero,</%def>

<%def name="arguments(panel)">
${parent.arguments(panel)}
WEIGHT_ZERO_POINT,
</%def>
