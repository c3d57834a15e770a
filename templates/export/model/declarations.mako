/* ---- The whole model ---- */

/* Dense arrays, with their axes in the order that the ONNX file gives them. */
enum { ${KW}_MODEL_INPUTS = ${len(network.inputs)}, ${KW}_MODEL_OUTPUTS = ${len(network.outputs)} };
extern const ${kw}_tensor ${kw}_model_inputs[${KW}_MODEL_INPUTS], ${kw}_model_outputs[${KW}_MODEL_OUTPUTS];
% if cpu:

/* For one thread at a time. */
typedef struct ${kw}_model ${kw}_model;

/* Packs the weights in the file (${weights_path}) and allocates the arena. `threads` is 0 for OpenMP's default.
 * After a failure *model is NULL. */
${kw}_status ${kw}_model_create(const char *weights_path, int threads, ${kw}_model **model);

/* Runs the network. It allocates nothing. */
${kw}_status ${kw}_model_run(${kw}_model *model, const void *const *inputs, void *const *outputs);

void ${kw}_model_destroy(${kw}_model *model);
% endif
% if opencl:

/* For one thread at a time. */
typedef struct ${kw}_cl_model ${kw}_cl_model;

/* As ${kw}_cl_create, for every layer, with the weights in the file (${weights_path}); options->variant must be NULL. */
${kw}_status ${kw}_cl_model_create(const char *weights_path, cl_command_queue queue, const ${kw}_cl_options *options,
                             ${kw}_cl_model **model);

/* Enqueues the network on the model's queue, and does not wait. */
${kw}_status ${kw}_cl_model_run(${kw}_cl_model *model, const cl_mem *inputs, const cl_mem *outputs);

void ${kw}_cl_model_destroy(${kw}_cl_model *model);
% endif
