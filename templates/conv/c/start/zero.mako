## A microkernel's sums start at zero, so it needs no argument for them.
<%def name="parameters()"/>
<%def name="arguments(panel)"/>
<%def name="load(at)">{0}</%def>
<%def name="broadcast(at)">{0}</%def>
