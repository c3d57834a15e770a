<%namespace name="steps" file="steps.mako"/>
${steps.opening()}
int main(void) {
${steps.find_kernel_and_operands()}\
    ${kw}_plan *plan;
    require(${kw}_create(kernel, &operands, NULL, &plan));
${steps.free_operands()}
${steps.allocate_inputs()}\
    void *outputs[${len(entry.problem.outputs)}];
    for (size_t i = 0; i < kernel->output_count; i++) outputs[i] = malloc(kernel->outputs[i].bytes);
    const size_t scratch_bytes = ${kw}_scratch_bytes(plan);
    void *scratch = malloc(scratch_bytes);

    require(${kw}_run(plan, (const void *const *)inputs, outputs, scratch, scratch_bytes));
    printf("ran %s as %s\n", ${text(entry.printable_name)}, ${kw}_plan_variant(plan)->parameters);

    ${kw}_destroy(plan);
    free(scratch);
    for (size_t i = 0; i < kernel->output_count; i++) free(outputs[i]);
    for (size_t i = 0; i < kernel->input_count; i++) free(inputs[i]);
    return 0;
}
