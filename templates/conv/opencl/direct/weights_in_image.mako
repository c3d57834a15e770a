## The packed weights are read from an image over their buffer. See gen/conv/opencl/weight_image.py.

<%def name="definitions()" filter="trim">
// `convolve` reads the weights as an image, which needs cl_khr_image2d_from_buffer. A texel is one vector of columns.
// A row of the image is a multiple of LOAD_WEIGHTS, so the loads of one turn of the inner loop share a row.
enum { IMAGE_WIDTH = ${image.width} };
__constant sampler_t NEAREST = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
</%def>

<%def name="locate()" filter="trim">
const int2 texel = (int2)(weights_at / 4 % IMAGE_WIDTH, weights_at / 4 / IMAGE_WIDTH);
</%def>

<%def name="load(vector, offset)" filter="trim">
${vector.read_texel("packed", "NEAREST", f"texel + (int2)({offset // 4}, 0)" if offset else "texel")}
</%def>
