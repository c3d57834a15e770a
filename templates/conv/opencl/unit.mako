## What every convolution's template inherits: the helper functions, and indentation for the whole.
<%! from kernelwright.gen.conv.opencl.indent import indented %>
<%namespace name="v" file="vector.mako"/>
<%namespace name="quantized" file="quantized.mako"/>
${indented(capture(v.helpers) + capture(quantized.helpers) + capture(next.body))}
