## A whole CUDA file. A user's own kernel is CUDA C already. Our templates are written in OpenCL C, which
## gen/dialects/cuda_source.py respells.
<%!
    from kernelwright.gen.dialects.cuda import NAMESPACE
    from kernelwright.gen.dialects.cuda_source import as_cuda, names_in
%>\
<%def name="kernels()" buffered="True">\
<%include file="/dialects/opencl/helpers.mako"/>
% if dialect.open_sizes:
<%include file="/dialects/sizes.mako"/>
% endif
${body}
</%def>\
% if dialect.own:
${body}
% else:
<% source = as_cuda(kernels()) %>\
// Within this namespace, float4 and its like are the vectors below, which have arithmetic, and not CUDA's own.
${NAMESPACE}

<%include file="words.mako" args="names=names_in(source)"/>
${source}
}  // namespace kernelwright
% endif
