## In an image, a point's product sums over the input channels alone.
<%namespace name="register_tile" file="../register_tile.mako"/>

<%def name="functions()">
#define INPUT_ROW(m) (inputs + (m) * INPUT_PITCH)
</%def>

<%def name="parameters()"/>
<%def name="arguments()"/>

<%def name="accumulate()">
${register_tile.accumulate(row="INPUT_ROW({m})")}
</%def>
