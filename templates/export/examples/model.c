/* Runs the model on files of raw values, such as NumPy's tofile writes.
 *
 *     model [--shape 1,3,480,640]... model.weights INPUT... OUTPUT...
 *
 * Each --shape is that of the next input. A model with open sizes needs them, and the outputs' shapes are printed.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kw_kernels.h"

static void require(int condition, const char *subject, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "%s: %s\n", subject, otherwise);
    exit(1);
}

/* The input's shape from a text such as "1,3,480,640". The caller frees it. */
static size_t *parse_shape(const char *text, const kw_tensor *input) {
    size_t *shape = calloc(input->rank + 1, sizeof *shape);
    require(shape != NULL, text, "out of memory");
    const char *rest = text;
    for (size_t axis = 0; axis < input->rank; axis++) {
        char *end;
        shape[axis] = (size_t)strtoll(rest, &end, 10);
        require(end != rest && *end == (axis + 1 < input->rank ? ',' : 0), text,
                "must have a length for each of the input's axes, with commas between them");
        rest = end + 1;
    }
    return shape;
}

/* `options` holds `count` pairs of "--shape" and a text. The other inputs keep the shapes that were exported. */
static void reshape(kw_model *model, char **options, int count) {
    const size_t *shapes[KW_MODEL_INPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        require(i < count || kw_model_inputs[i].bytes, "--shape", "is needed for each input that has an open size");
        shapes[i] = i < count ? parse_shape(options[2 * i + 1], &kw_model_inputs[i]) : kw_model_inputs[i].shape;
    }
    char message[1024];
    require(!kw_model_reshape(model, shapes, message, sizeof message), "--shape", message);
    for (int i = 0; i < count; i++) free((void *)shapes[i]);
}

static void print_shape(const kw_tensor *tensor) {
    for (size_t axis = 0; axis < tensor->rank; axis++) printf("%s%zu", axis ? "," : "", tensor->shape[axis]);
    putchar('\n');
}

int main(int count, char **arguments) {
    char **options = arguments + 1;
    int shape_count = 0;
    while (count > 2 && shape_count < KW_MODEL_INPUTS && !strcmp(arguments[1], "--shape"))
        shape_count++, arguments += 2, count -= 2;
    if (count != 2 + KW_MODEL_INPUTS + KW_MODEL_OUTPUTS) {
        fputs("usage: model [--shape N,N,...]... WEIGHTS", stderr);
        for (int i = 0; i < KW_MODEL_INPUTS; i++) fputs(" INPUT", stderr);
        for (int i = 0; i < KW_MODEL_OUTPUTS; i++) fputs(" OUTPUT", stderr);
        fputs("\n", stderr);
        return 1;
    }
    char **input_paths = arguments + 2, **output_paths = input_paths + KW_MODEL_INPUTS;

    kw_model *model;
    kw_status status = kw_model_create(arguments[1], 0, &model);
    require(!status, arguments[1], kw_status_text(status));
    reshape(model, options, shape_count);

    void *inputs[KW_MODEL_INPUTS], *outputs[KW_MODEL_OUTPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        const size_t bytes = kw_model_input(model, i)->bytes;
        FILE *file = fopen(input_paths[i], "rb");
        require(file && (inputs[i] = malloc(bytes)), input_paths[i], "cannot be read");
        require(fread(inputs[i], bytes, 1, file) == 1 && fgetc(file) == EOF, input_paths[i],
                "does not have the input's size");
        fclose(file);
    }
    /* An output whose shape depends on the data has no bytes yet. The model holds it until it is read. */
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++)
        outputs[i] = kw_model_output(model, i)->bytes ? malloc(kw_model_output(model, i)->bytes) : NULL;

    status = kw_model_run(model, (const void *const *)inputs, outputs);
    require(!status, arguments[1], *kw_model_message(model) ? kw_model_message(model) : kw_status_text(status));

    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        const kw_tensor *output = kw_model_output(model, i);
        if (shape_count || !outputs[i]) print_shape(output);
        if (!outputs[i]) {
            outputs[i] = malloc(output->bytes + 1);
            require(outputs[i] && !kw_model_read_output(model, i, outputs[i]), output_paths[i], "out of memory");
        }
        FILE *file = fopen(output_paths[i], "wb");
        require(file && fwrite(outputs[i], 1, output->bytes, file) == output->bytes && !fclose(file),
                output_paths[i], "cannot be written");
        free(outputs[i]);
    }
    for (int i = 0; i < KW_MODEL_INPUTS; i++) free(inputs[i]);
    kw_model_destroy(model);
    return 0;
}
