## A block with no project stage: the filtered values pass through the epilogue into y.
<%! from kernelwright.gen.expressions import Expr %>
<%def name="functions()"/>

## In filter_row.

<%def name="parameters()">EPILOGUE_PARAMETERS, ptrdiff_t at</%def>
<%def name="start()">{0}</%def>

<%def name="begin_vector()">
const int count = IN_CHANNELS % CHUNK ? IN_CHANNELS - channel - c : LANES;
if (count <= 0) break;
</%def>

<%def name="store(out)">
{
    const ptrdiff_t own = at + (ptrdiff_t)(${Expr("j") + out}) * OUT_CHANNELS + c;
    __builtin_prefetch((const void *)((uintptr_t)y + sizeof *y * (own + (ptrdiff_t)OUT_WIDTH * OUT_CHANNELS)), 1);
    if (WHOLE_RUNS || ${Expr("j") + out} < columns) write_vector(EPILOGUE, own, channel + c, sum${out}, count);
}
</%def>

## In the task.

<%def name="arguments()">EPILOGUE, output_at(SIZES, tile.image, channel, 0, row + i, tile.column)</%def>
<%def name="end_band()"/>
<%def name="launches()"/>
