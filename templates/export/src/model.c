/* Reading the model's weights file. */
#include <stdio.h>
#include <string.h>

#include "model.h"

static uint32_t adler32(const unsigned char *bytes, size_t count) {
    uint64_t low = 1, high = 0;
    for (size_t i = 0; i < count; i++) {
        low += bytes[i], high += low;
        if (i % 65536 == 0) low %= 65521, high %= 65521;
    }
    return (uint32_t)(high % 65521 << 16 | low % 65521);
}

kw_status kw_internal_read_weights(const char *path, unsigned char **payload) {
    const size_t bytes = kw_internal_network.payload_bytes;
    if (!(*payload = kw_internal_allocate(bytes))) return KW_ERROR_MEMORY;
    FILE *file = fopen(path, "rb");
    if (!file) return KW_ERROR_WEIGHTS;
    char title[TITLE_BYTES];
    uint32_t checksum;
    const bool whole = fread(title, sizeof title, 1, file) == 1 &&
                       !memcmp(title, kw_internal_network.title, sizeof title) &&
                       fread(*payload, 1, bytes, file) == bytes && fread(&checksum, sizeof checksum, 1, file) == 1 &&
                       checksum == adler32(*payload, bytes);
    fclose(file);
    return whole ? KW_OK : KW_ERROR_WEIGHTS;
}

kw_operands kw_internal_layer_constants(size_t layer, const unsigned char *payload, const void **pointers) {
    const size_t count = kw_kernel_at(layer)->constant_count;
    for (size_t i = 0; i < count; i++) pointers[i] = payload + kw_internal_network.layers[layer].constants[i];
    return (kw_operands){.constants = count ? pointers : NULL};
}
