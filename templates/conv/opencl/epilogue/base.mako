## The epilogue turns sums into outputs. Every result of every OpenCL convolution passes through one of the files in
## this folder, each of which has three defs:
##
##   definitions()            helper functions, above the kernels
##   load_constants(lanes)    declares the bias and whatever else depends only on the variable `channel`
##   store(lanes, sums)       finishes `lanes` adjacent outputs, and writes them to y at the variable `offset`,
##                            which is in range and a multiple of `lanes`

## A per-channel constant for `lanes` adjacent outputs. These are successive channels in NHWC, and one channel in NCHW.
<%def name="per_channel(lanes, name)" filter="trim">
<% vector = dialect.vectors(lanes, dialect.buffers[name].dtype) %>
% if problem.layout == "NHWC":
    ${vector.load_aligned(vector.dtype, f"{name} + channel")}
% else:
    ${vector.splat(f"{name}[channel]")}
% endif
</%def>
