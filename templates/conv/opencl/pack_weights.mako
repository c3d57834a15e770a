## The setup kernel of the implicit GEMMs. It packs the weights in blocks, one for each step of each tile of columns.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="sizes" file="sizes.mako"/>

## Blocks in which the columns of a channel are adjacent.
<%def name="by_channel()" filter="trim">
${kernel(column="slot", address="packed + (block * CHUNK_CHANNELS + channel) * TILE_COLUMNS + slot", value="weight")}
</%def>

## A work item fills one `channel` and one `slot` (a column's place) of a block, for every tap. The arguments are C
## expressions: the column of the tile that a slot holds, its address, and what is stored for `weight`.
## It is stored as `dtype`, if that is not the buffer's.
<%def name="kernel(column, address, value, dtype=None)" filter="trim">
<% scalar = dialect.vectors(1, sum_dtype) %>\
${sizes.weights(gemm.shape.weights)}

% for name, axis in each.named("{a}", gemm.axes).items():
    ${kernel_index_table(name, axis)}
% endfor

// Packs the weights. Where the channels or the columns run out, and where a folded phase lacks a tap, a weight is 0.
${dialect.begin("pack_weights")}
    const uint item = get_global_id(0), slot = item % TILE_COLUMNS, channel = item / TILE_COLUMNS % CHUNK_CHANNELS;
    const uint index = item / (TILE_COLUMNS * CHUNK_CHANNELS);
    const uint chunk = index % CHUNKS, column_tile = index / CHUNKS % COLUMN_TILES;
    if (index >= CHUNKS * COLUMN_TILES * PRODUCTS)
        return;
    const Product product = product_at(index / (CHUNKS * COLUMN_TILES));
    const uint column = column_tile * TILE_COLUMNS + ${column}, input = chunk * CHUNK_CHANNELS + channel;
    const uint filter =
        product.group * WEIGHT_STRIDE_GROUP + input * WEIGHT_STRIDE_IN + column_channel(column) * WEIGHT_STRIDE_OUT;

    uint block = first_block(product, column_tile) + chunk * ${each("product.taps_{a}", between=" * ")};
    ${each("for (uint tap_{a} = 0; tap_{a} < product.taps_{a}; ++tap_{a})", between="\n")} {
        % for name, axis in each.named("{a}", gemm.axes).items():
            ${kernel_index(name, axis)}
        % endfor
        Sum weight = 0;
        if (ky >= 0 && kx >= 0 && column < COLUMNS && input < IN_CHANNELS) {
            <% row = Expr("kz" if gemm.shape.is_volume else 0) * gemm.shape.y.taps + "ky" %>\
            __global const ${dialect.type(weight_dtype)} *from = weights + filter + ${row * "WEIGHT_STRIDE_ROW"} + kx;
            weight = ${scalar.load_aligned(weight_dtype, "from")}${minus_weight_zero};
        }
        ${scalar.store_aligned(dtype or packed_dtype, address, value)}
        ++block;
    }
}
</%def>

<%def name="kernel_index_table(name, axis)" filter="trim">
% if axis.folded > 1:
    // The kernel index of each tap, for each folded phase; -1 if that phase lacks the tap.
    __constant short kernel_indices_${name}[] = {${listed(axis.kernel_indices)}};
% else:
    // The kernel index of each phase's first tap, and the step to that of its next.
    __constant short kernel_indices_${name}[] = {${listed(axis.first_kernel_indices)}};
    enum { KERNEL_STEP_${name.upper()} = ${axis.kernel_step} };
% endif
</%def>

## Declares `kz`, `ky` or `kx`, the tap's index in the kernel.
<%def name="kernel_index(name, axis)" filter="trim">
% if axis.folded > 1:
    const uint entry_${name} = (product.taps_before_${name} + tap_${name}) * FOLDED_${name.upper()};
    const int k${name} = kernel_indices_${name}[entry_${name} + column_phase_${name}(column)];
% else:
    const int k${name} = kernel_indices_${name}[product.phase_${name}] + (int)tap_${name} * KERNEL_STEP_${name.upper()};
% endif
</%def>
