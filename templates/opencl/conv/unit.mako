## What every convolution's template inherits: the vector helpers, and indentation for the whole.
<%! from kernelwright.gen.conv.opencl.indent import indented %>
<%namespace name="v" file="vector.mako"/>
${indented(capture(v.helpers) + capture(next.body))}
