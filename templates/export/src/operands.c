/* From the caller's weights, bias and scales to the constants that a kernel reads. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "internal.h"

/* A convolution's constants; the last three only with 8-bit data. */
enum { WEIGHTS, BIAS, MULTIPLIER, EXPONENT, QUANT };

/* The elements of QUANT. */
enum { INPUT_ZERO, WEIGHT_ZERO, OUTPUT_ZERO, OUTPUT_LOW, OUTPUT_HIGH };

static bool in_range(int32_t value, kw_dtype dtype) {
    return DTYPES[dtype].low <= value && (value < 0 || (uint64_t)value <= DTYPES[dtype].high);
}

static bool is_scale(float scale) { return scale >= FLT_MIN && scale <= FLT_MAX; }

/* Where a weight lies, in elements. Every order has the group outermost. */
static size_t place(const struct convolution *c, kw_weights_order order, size_t group, size_t in, size_t out,
                    size_t tap) {
    const size_t start = group * c->in_channels * c->out_channels * c->taps;
    if (order == KW_ORDER_IOHW) return start + (in * c->out_channels + out) * c->taps + tap;
    if (order == KW_ORDER_OIHW) return start + (out * c->in_channels + in) * c->taps + tap;
    return start + (out * c->taps + tap) * c->in_channels + in;
}

static void reorder(const struct convolution *c, kw_weights_order order, size_t element, const char *from,
                    char *to) {
    for (size_t group = 0; group < c->groups; group++)
        for (size_t in = 0; in < c->in_channels; in++)
            for (size_t out = 0; out < c->out_channels; out++)
                for (size_t tap = 0; tap < c->taps; tap++)
                    memcpy(to + place(c, c->order, group, in, out, tap) * element,
                           from + place(c, order, group, in, out, tap) * element, element);
}

/* A real bound of the activation as a stored value. */
static int32_t stored_bound(double bound, kw_quant quant, kw_dtype dtype) {
    const double steps = bound / quant.scale, value = copysign(floor(fabs(steps) + 0.5), steps) + quant.zero_point;
    return (int32_t)fmin(fmax(value, (double)DTYPES[dtype].low), (double)DTYPES[dtype].high);
}

static kw_status quantize(const kw_kernel *kernel, const kw_operands *operands, void **constants) {
    const struct convolution *c = kernel->details->convolution;
    const kw_quant x = operands->input_quant, w = operands->weight_quant, y = operands->output_quant;
    const kw_dtype dtype = kernel->inputs[0].dtype;
    if (!is_scale(x.scale) || !is_scale(y.scale) || !in_range(x.zero_point, dtype) || !in_range(y.zero_point, dtype) ||
        !in_range(w.zero_point, kernel->constants[WEIGHTS].dtype))
        return KW_ERROR_QUANTIZATION;
    if (c->symmetric ? w.zero_point != 0 : operands->weight_scales != NULL) return KW_ERROR_QUANTIZATION;

    /* Each channel's factor as multiplier * 2^(exponent - 31). A float has 24 bits, so the multiplier is exact. */
    int32_t *multiplier = constants[MULTIPLIER], *exponent = constants[EXPONENT], *quant = constants[QUANT];
    for (size_t i = 0; i < kernel->constants[MULTIPLIER].shape[0]; i++) {
        const size_t channel = i % (c->groups * c->out_channels);
        const float scale = operands->weight_scales ? operands->weight_scales[channel] : w.scale;
        const float product = x.scale * scale, factor = product / y.scale;
        if (!is_scale(scale) || !(factor >= 0x1p-32f && factor < 0x1p30f)) return KW_ERROR_QUANTIZATION;
        int power;
        multiplier[i] = (int32_t)(frexp(factor, &power) * 0x1p31);
        exponent[i] = power;
    }
    quant[INPUT_ZERO] = x.zero_point;
    quant[WEIGHT_ZERO] = w.zero_point;
    quant[OUTPUT_ZERO] = y.zero_point;
    quant[OUTPUT_LOW] = stored_bound(c->low, y, dtype);
    quant[OUTPUT_HIGH] = stored_bound(c->high, y, dtype);
    return KW_OK;
}

static kw_status convolution_constants(const kw_kernel *kernel, const kw_operands *operands, void **constants) {
    const struct convolution *c = kernel->details->convolution;
    const kw_tensor *weights = &kernel->constants[WEIGHTS];
    const kw_weights_order order = operands->weights_order;
    if (!operands->weights || (unsigned)order > KW_ORDER_OHWI) return KW_ERROR_ARGUMENT;
    if (order == KW_ORDER_DEFAULT || order == c->order)
        memcpy(constants[WEIGHTS], operands->weights, weights->bytes);
    else
        reorder(c, order, element_bytes(weights->dtype), operands->weights, constants[WEIGHTS]);

    /* Values for each channel repeat past the last, so that a vector may be loaded at any channel. */
    uint32_t *bias = constants[BIAS];
    memset(bias, 0, kernel->constants[BIAS].bytes);
    for (size_t i = 0; operands->bias && i < kernel->constants[BIAS].shape[0]; i++)
        memcpy(&bias[i], (const char *)operands->bias + i % (c->groups * c->out_channels) * sizeof *bias, sizeof *bias);
    return kernel->constant_count > QUANT ? quantize(kernel, operands, constants) : KW_OK;
}

static kw_status store_zero_point(int32_t value, kw_dtype dtype, void *constant) {
    if (!in_range(value, dtype)) return KW_ERROR_QUANTIZATION;
    const int64_t wide = value; /* on a little-endian processor, its first bytes are any narrower integer */
    memcpy(constant, &wide, element_bytes(dtype));
    return KW_OK;
}

kw_status kw_internal_constants(const kw_kernel *kernel, const kw_operands *operands, void **constants) {
    static const kw_operands none;
    if (!operands) operands = &none;
    /* Weights that the kernel would not use are a mistake. */
    if ((operands->weights || operands->bias) && (operands->constants || !kernel->details->convolution))
        return KW_ERROR_ARGUMENT;
    for (size_t i = 0; i < kernel->constant_count; i++)
        if (!(constants[i] = kw_internal_allocate(kernel->constants[i].bytes))) return KW_ERROR_MEMORY;
    if (!operands->constants && kernel->details->convolution) return convolution_constants(kernel, operands, constants);
    if (!operands->constants && kernel->details->fills)
        return store_zero_point(operands->input_quant.zero_point, kernel->constants[0].dtype, constants[0]);
    for (size_t i = 0; i < kernel->constant_count; i++) {
        if (!operands->constants || !operands->constants[i]) return KW_ERROR_ARGUMENT;
        memcpy(constants[i], operands->constants[i], kernel->constants[i].bytes);
    }
    return KW_OK;
}
