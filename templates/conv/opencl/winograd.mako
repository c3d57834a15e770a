## The three transforms of a Winograd convolution. gen/conv/opencl/winograd.py explains the method.
##
## The source of the matrix kernel that runs between them stands above this. It has the plain names, such as IN_HEIGHT,
## for its own 1 x 1 convolution, so the names of the real convolution start with CONV_.
<%! from kernelwright.gen.expressions import Expr, offset %>
<%namespace name="sizes" file="sizes.mako"/>
<%namespace name="assembling" file="assembling.mako"/>
<%namespace name="epilogue" file="${context['epilogue_file']}"/>

// The Winograd transforms. Above is the product between them: a grouped 1 x 1 convolution whose pixels are the tiles.
% if shape.is_volume:
    // It has a row of tiles for each image of a volume, and its window spans the rows as this one's spans the depth.
% endif

${sizes.convolution(shape, source, result, prefix="CONV_")}

${sizes.weights(shape.weights, prefix="CONV_")}
enum { KERNEL_DEPTH = ${shape.z.taps}, KERNEL_HEIGHT = ${shape.y.taps}, KERNEL_WIDTH = ${shape.x.taps} };

// A tile turns POINTS inputs on an axis into as many points, and those into the sums of TILE_POSITIONS positions.
// With a dilated kernel its inputs and its positions lie SPACING apart, and that many tiles interleave.
enum { POINTS_Y = ${y.transform.points}, POINTS_X = ${x.transform.points}, POINTS = POINTS_Y * POINTS_X };
enum { TILE_POSITIONS_Y = ${y.transform.outputs}, TILE_POSITIONS_X = ${x.transform.outputs} };
enum { SPACING_Y = ${y.transform.spacing}, SPACING_X = ${x.transform.spacing} };
${dialect.constants(TILES_Y=y.tiles, TILES_X=x.tiles, INPUT_TILES=input_tiles, OUTPUT_TILES=output_tiles)}

// At each point a tile has POINT_INPUTS transformed inputs and POINT_PRODUCTS products. A group has FILTERS of the
// latter: one for each phase and output channel.
enum { CONV_PHASES = CONV_PHASES_Y * CONV_PHASES_X, FILTERS = CONV_PHASES * CONV_OUT_CHANNELS };
enum { POINT_INPUTS = CONV_GROUPS * CONV_IN_CHANNELS, POINT_PRODUCTS = CONV_GROUPS * FILTERS };

// The matrix G of each axis, by phase, point and kernel index.
__constant float weight_transform_y[] = {${listed(map(dialect.number, weight_transform_y))}};
__constant float weight_transform_x[] = {${listed(map(dialect.number, weight_transform_x))}};

${transform_weights()}

${transform_input()}

${transform_output()}

<%def name="transform_weights()" filter="trim">
<% scalar = dialect.vectors(1) %>
// G g G^T. A work item computes one weight of the 1 x 1 convolution, whose bias is zero.
${dialect.begin("transform_weights")}
    const uint kz = get_global_id(0) % KERNEL_DEPTH, item = get_global_id(0) / KERNEL_DEPTH;
    const uint channel = item % CONV_IN_CHANNELS, filter = item / CONV_IN_CHANNELS;
    if (item >= POINTS * POINT_PRODUCTS * CONV_IN_CHANNELS)
        return;
    const uint output = filter % CONV_OUT_CHANNELS, phase = filter / CONV_OUT_CHANNELS % CONV_PHASES;
    const uint group = filter / FILTERS % CONV_GROUPS, point = filter / POINT_PRODUCTS;
    const uint first_y = (phase / CONV_PHASES_X * POINTS_Y + point / POINTS_X) * KERNEL_HEIGHT;
    const uint first_x = (phase % CONV_PHASES_X * POINTS_X + point % POINTS_X) * KERNEL_WIDTH;
    const uint first =
        group * CONV_WEIGHT_STRIDE_GROUP + channel * CONV_WEIGHT_STRIDE_IN + output * CONV_WEIGHT_STRIDE_OUT +
        kz * (KERNEL_HEIGHT * KERNEL_WIDTH);

    float sum = 0;
    for (uint ky = 0; ky < KERNEL_HEIGHT; ++ky) {
        for (uint kx = 0; kx < KERNEL_WIDTH; ++kx) {
            const float factor = weight_transform_y[first_y + ky] * weight_transform_x[first_x + kx];
            sum += factor * ${scalar.load_aligned(weight_dtype, "weights + first + ky * KERNEL_WIDTH + kx")};
        }
    }
    const uint to = ${offset(("filter / FILTERS", "channel", "filter % FILTERS"), product_weights[:3], "kz")};
    transformed_weights[to] = sum;
    if (channel == 0 && kz == 0)
        zero_bias[filter] = 0;
}
</%def>

<%def name="transform_input()" filter="trim">
<% vector = dialect.vectors(in_lanes) %>
% if problem.assembles_input:
    ${assembling.definitions()}

    ${assembling.reader(vector)}

% endif
// B^T d B. A work item transforms one tile for LANES channels.
${dialect.begin("transform_input")}
    enum { LANES = ${vector.lanes}, VECTORS = POINT_INPUTS / LANES };
    ${find_tile("INPUT_TILES", input_tiles)}
    const uint channel = vector * LANES;

    // Load each row of the tile, and transform it along x. The padding is 0.
    const int offsets_y[] = {${listed(y.offsets)}}, offsets_x[] = {${listed(x.offsets)}};
    ${vector.type} rows[POINTS_Y][POINTS_X];
    #pragma unroll
    for (int i = 0; i < POINTS_Y; ++i) {
        ${vector.type} inputs[POINTS_X] = {0};
        #pragma unroll
        for (int j = 0; j < POINTS_X; ++j) {
            const uint row = position_y * CONV_WINDOW_STEP_Y + CONV_ORIGIN_Y + offsets_y[i];
            const uint column = position_x * CONV_WINDOW_STEP_X + CONV_ORIGIN_X + offsets_x[j];
            ${read_assembled() if problem.assembles_input else read_plain(vector)}
        }
        % for j, factors in enumerate(x.transform.input_matrix):
            rows[i][${j}] = ${weighted_sum(enumerate(factors), "inputs[{}]", dialect.number)};
        % endfor
    }

    // Transform each column along y, and store its points.
    __global float *to = transformed + (tile * (POINTS * POINT_INPUTS) + channel);
    #pragma unroll
    for (int j = 0; j < POINTS_X; ++j) {
        % for i, factors in enumerate(y.transform.input_matrix):
            <% point = Expr("POINTS_X") * i + "j" %>\
            const ${vector.type} point${i} = ${weighted_sum(enumerate(factors), "rows[{}][j]", dialect.number)};
            ${vector.store_aligned("f32", Expr("to") + point * "POINT_INPUTS", f"point{i}")}
        % endfor
    }
}
</%def>

<%def name="read_plain(vector)" filter="trim">
const uint plane = ${image_start("CONV_IN", shape.z.inputs)} + channel * CONV_IN_STRIDE_C;
const uint offset = plane + row * CONV_IN_STRIDE_H + column * CONV_IN_STRIDE_W;
if (row < CONV_IN_HEIGHT && column < CONV_IN_WIDTH)
    % if problem.layout == "NHWC":
        inputs[j] = ${vector.load_aligned(problem.dtype, "x + offset")};
    % else:
        inputs[j] = ${vector.gather(problem.dtype, "x + offset", stride="CONV_IN_STRIDE_C")};
    % endif
</%def>

<%def name="read_assembled()" filter="trim">
if (row < CONV_IN_HEIGHT && column < CONV_IN_WIDTH)
    inputs[j] = read_input(SIZES, INPUT, (image * CONV_IN_HEIGHT + row) * CONV_IN_WIDTH + column, channel);
</%def>

<%def name="transform_output()" filter="trim">
<% vector = dialect.vectors(out_lanes) %>
// A^T m A. A work item transforms one tile for LANES output channels of one phase.
${dialect.begin("transform_output")}
    enum { LANES = ${vector.lanes}, VECTORS = POINT_PRODUCTS / LANES };
    ${find_tile("OUTPUT_TILES", output_tiles)}

    // Load each row of the tile's products, and transform it along x.
    __global const float *from = products + (tile * (POINTS * POINT_PRODUCTS) + vector * LANES);
    ${vector.type} rows[POINTS_Y][TILE_POSITIONS_X], sums[TILE_POSITIONS_Y][TILE_POSITIONS_X];
    #pragma unroll
    for (int i = 0; i < POINTS_Y; ++i) {
        % for j in range(x.transform.points):
            <% point = Expr("i * POINTS_X") + j %>\
            const ${vector.type} point${j} = ${vector.load_aligned("f32", Expr("from") + point * "POINT_PRODUCTS")};
        % endfor
        % for j, factors in enumerate(x.transform.output_matrix):
            rows[i][${j}] = ${weighted_sum(enumerate(factors), "point{}", dialect.number)};
        % endfor
    }

    // Transform each column along y.
    #pragma unroll
    for (int j = 0; j < TILE_POSITIONS_X; ++j) {
        % for i, factors in enumerate(y.transform.output_matrix):
            sums[${i}][j] = ${weighted_sum(enumerate(factors), "rows[{}][j]", dialect.number)};
        % endfor
    }

    ${store_sums()}
}
</%def>

## Declares the work item's `vector` of channels, its `tile`, and that tile's image and first position.
<%def name="find_tile(name, tiles)" filter="trim">
<% all_tiles, tiles_y, tiles_x = divisor(name, tiles), divisor("TILES_Y", y.tiles), divisor("TILES_X", x.tiles) %>
const uint item = get_global_id(0);
if (item >= ${name} * VECTORS)
    return;
% if problem.layout == "NHWC":
    const uint vector = item % VECTORS, tile = item / VECTORS;
% else:
    const uint tile = ${Expr("item") % all_tiles};
    const uint vector = ${Expr("item") // all_tiles};
% endif
const uint image = ${Expr("tile") // divisor("TILES_Y * TILES_X", y.tiles * x.tiles)};
const uint tile_y = ${Expr("tile") // tiles_x % tiles_y};
const uint tile_x = ${Expr("tile") % tiles_x};
const uint position_y = tile_y / SPACING_Y * (TILE_POSITIONS_Y * SPACING_Y) + tile_y % SPACING_Y;
const uint position_x = tile_x / SPACING_X * (TILE_POSITIONS_X * SPACING_X) + tile_x % SPACING_X;
</%def>

## Where `image` starts in a tensor. In a batch of volumes it counts the images of all of them.
<%def name="image_start(tensor, depth)" filter="trim">
% if shape.is_volume:
    <% image, images = Expr("image"), divisor(f"{tensor}_DEPTH", depth) %>\
    ${image // images} * ${tensor}_STRIDE_N + ${image % images} * ${tensor}_STRIDE_D
% else:
    image * ${tensor}_STRIDE_N
% endif
</%def>

<%def name="store_sums()" filter="trim">
// Store the sums, through the epilogue: all lanes at once in NHWC, and one by one in NCHW.
const uint first = vector * LANES, phase = first / CONV_OUT_CHANNELS % CONV_PHASES;
const uint top = position_y * CONV_PHASES_Y + phase / CONV_PHASES_X - CONV_SHIFT_Y;
const uint left = position_x * CONV_PHASES_X + phase % CONV_PHASES_X - CONV_SHIFT_X;
${unroll_on_gpu}
for (int lane = 0; lane < LANES; lane += ${store_lanes}) {
    const uint channel = first / FILTERS * CONV_OUT_CHANNELS + first % CONV_OUT_CHANNELS + lane;
    ${epilogue.load_constants(store_lanes)}
    ${unroll_on_gpu}
    for (int n = 0; n < TILE_POSITIONS_Y * TILE_POSITIONS_X; ++n) {
        const int i = n / TILE_POSITIONS_X, j = n % TILE_POSITIONS_X;
        const uint row = top + i * (SPACING_Y * CONV_PHASES_Y), column = left + j * (SPACING_X * CONV_PHASES_X);
        if (row < CONV_OUT_HEIGHT && column < CONV_OUT_WIDTH) {
            const uint plane = ${image_start("CONV_OUT", shape.z.outputs)} + channel * CONV_OUT_STRIDE_C;
            const uint offset = plane + row * CONV_OUT_STRIDE_H + column * CONV_OUT_STRIDE_W;
            % if store_lanes == out_lanes:
                ${epilogue.store(store_lanes, "sums[i][j]")}
            % else:
                ${epilogue.store(store_lanes, "((float *)&sums[i][j])[lane]")}
            % endif
        }
    }
}
</%def>
