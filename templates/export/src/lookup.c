/* Finding a kernel. */
#include <string.h>
#include <strings.h>

#include "internal.h"

const char *kw_status_text(kw_status status) {
    switch (status) {
    case KW_OK: return "no error";
    case KW_ERROR_ARGUMENT: return "an argument is missing, misaligned, too small or out of range";
    case KW_ERROR_NOT_FOUND: return "no exported kernel has that name or problem";
    case KW_ERROR_QUANTIZATION: return "a scale or a zero point is missing or out of range";
    case KW_ERROR_MEMORY: return "out of memory";
    case KW_ERROR_SCRATCH: return "the scratch memory is missing or too small";
    case KW_ERROR_OVERLAP: return "an output or the scratch memory overlaps another array";
    case KW_ERROR_DEVICE: return "this device cannot run the kernel's variants, or the one asked for";
    case KW_ERROR_BUILD: return "the OpenCL driver could not build the kernel";
    case KW_ERROR_OPENCL: return "an OpenCL call failed";
    case KW_ERROR_WEIGHTS: return "the model's weights file is missing, damaged or for another network";
    case KW_ERROR_SHAPE: return "the model cannot take inputs of these shapes";
    case KW_ERROR_NO_SHAPE: return "the model has open sizes, and needs a reshape before its first run";
    case KW_ERROR_CUDA: return "a CUDA call failed";
    }
    return "an unknown status";
}

static kw_status search(bool (*matches)(const kw_kernel *, const char *), const char *text,
                        const kw_kernel **kernel) {
    if (kernel) *kernel = NULL;
    if (!text || !kernel) return KW_ERROR_ARGUMENT;
    for (size_t i = 0; (*kernel = kw_kernel_at(i)); i++)
        if (matches(*kernel, text)) return KW_OK;
    return KW_ERROR_NOT_FOUND;
}

static bool has_name(const kw_kernel *kernel, const char *name) { return !strcmp(kernel->name, name); }

kw_status kw_find(const char *name, const kw_kernel **kernel) { return search(has_name, name, kernel); }

static const char SPACE[] = " \t\r\n";

/* Counts the words of `text` that spell the field; without a field, all its words. */
static size_t count_words(const char *text, const struct field *field) {
    size_t count = 0;
    for (size_t length; *(text += strspn(text, SPACE)); text += length) {
        length = strcspn(text, SPACE);
        count += !field;
        for (size_t i = 0; field && i < 3 && field->spellings[i]; i++)
            count += strlen(field->spellings[i]) == length && !strncasecmp(field->spellings[i], text, length);
    }
    return count;
}

static bool has_problem(const kw_kernel *kernel, const char *problem) {
    size_t known = 0;
    for (size_t i = 0; i < kernel->details->field_count; i++) {
        const struct field *field = &kernel->details->fields[i];
        const size_t count = count_words(problem, field);
        if (field->required && !count) return false;
        known += count;
    }
    return known == count_words(problem, NULL);
}

kw_status kw_find_problem(const char *problem, const kw_kernel **kernel) {
    return search(has_problem, problem, kernel);
}
