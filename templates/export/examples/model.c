/* Runs the model on files of raw values, such as NumPy's tofile writes.
 *
 *     model model.weights INPUT... OUTPUT...
 */
#include <stdio.h>
#include <stdlib.h>

#include "kw_kernels.h"

static void require(int condition, const char *subject, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "%s: %s\n", subject, otherwise);
    exit(1);
}

int main(int count, char **arguments) {
    if (count != 2 + KW_MODEL_INPUTS + KW_MODEL_OUTPUTS) {
        fputs("usage: model WEIGHTS", stderr);
        for (int i = 0; i < KW_MODEL_INPUTS; i++) fputs(" INPUT", stderr);
        for (int i = 0; i < KW_MODEL_OUTPUTS; i++) fputs(" OUTPUT", stderr);
        fputs("\n", stderr);
        return 1;
    }
    char **input_paths = arguments + 2, **output_paths = input_paths + KW_MODEL_INPUTS;

    void *inputs[KW_MODEL_INPUTS], *outputs[KW_MODEL_OUTPUTS];
    for (int i = 0; i < KW_MODEL_INPUTS; i++) {
        FILE *file = fopen(input_paths[i], "rb");
        require(file && (inputs[i] = malloc(kw_model_inputs[i].bytes)), input_paths[i], "cannot be read");
        require(fread(inputs[i], kw_model_inputs[i].bytes, 1, file) == 1 && fgetc(file) == EOF, input_paths[i],
                "does not have the input's size");
        fclose(file);
    }
    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) outputs[i] = malloc(kw_model_outputs[i].bytes);

    kw_model *model;
    kw_status status = kw_model_create(arguments[1], 0, &model);
    if (!status) status = kw_model_run(model, (const void *const *)inputs, outputs);
    require(!status, arguments[1], kw_status_text(status));
    kw_model_destroy(model);

    for (int i = 0; i < KW_MODEL_OUTPUTS; i++) {
        FILE *file = fopen(output_paths[i], "wb");
        require(file && fwrite(outputs[i], kw_model_outputs[i].bytes, 1, file) == 1 && !fclose(file), output_paths[i],
                "cannot be written");
        free(outputs[i]);
    }
    for (int i = 0; i < KW_MODEL_INPUTS; i++) free(inputs[i]);
    return 0;
}
