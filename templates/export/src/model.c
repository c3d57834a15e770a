/* Reading and checking the model's weights. */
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

static size_t file_bytes(void) { return TITLE_BYTES + kw_internal_network.payload_bytes + sizeof(uint32_t); }

kw_status kw_internal_read_weights(const char *path, void **weights, size_t *bytes) {
    if (!path) return KW_ERROR_ARGUMENT;
    if (!(*weights = kw_internal_allocate(file_bytes()))) return KW_ERROR_MEMORY;
    FILE *file = fopen(path, "rb");
    if (!file) return KW_ERROR_WEIGHTS;
    *bytes = fread(*weights, 1, file_bytes(), file);
    fclose(file);
    return KW_OK;
}

kw_status kw_internal_find_payload(const void *weights, size_t bytes, const unsigned char **payload) {
    const struct network *network = &kw_internal_network;
    if (!weights) return KW_ERROR_ARGUMENT;
    if (bytes < file_bytes() || memcmp(weights, network->title, TITLE_BYTES)) return KW_ERROR_WEIGHTS;
    *payload = (const unsigned char *)weights + TITLE_BYTES;
    const uint32_t checksum = adler32(*payload, network->payload_bytes);
    return memcmp(&checksum, *payload + network->payload_bytes, sizeof checksum) ? KW_ERROR_WEIGHTS : KW_OK;
}

kw_operands kw_internal_layer_constants(size_t layer, const unsigned char *payload, const void **pointers) {
    const size_t count = kw_kernel_at(layer)->constant_count;
    for (size_t i = 0; i < count; i++) pointers[i] = payload + kw_internal_network.layers[layer].constants[i];
    return (kw_operands){.constants = count ? pointers : NULL};
}
