/* `tracejit zoo` */
#include "cli/inputs/model.h"
#include "cli/tensors.h"

#include <stdio.h>

/* Without data, since no weight is drawn before it is needed. */
static bool describe(JsonValue *models, const ZooModel *model, tj_context *context) {
    JsonValue *object = json_add_object(models, NULL);
    json_add_text(object, "name", model->name);
    json_add_text(object, "summary", model->summary);
    tj_module *module = tj_module_new(context, .dtype = model->dtype);
    tj_tensor *example = model->example(module, model->batch);
    if (!tj_trace(module, model->forward, example)) return false;

    JsonValue *inputs = json_add_array(object, "inputs");
    for (int i = 0; i < tj_count(example); i++)
        json_append_tensor(inputs, tj_item(example, i));
    tj_tensor *parameters = tj_parameters(module);
    int64_t count = 0;
    for (int i = 0; i < tj_count(parameters); i++)
        count += tj_element_count(tj_item(parameters, i));
    json_add_number(object, "parameters", (double)count);
    return parameters;
}

static ExitStatus zoo(const Options *options) {
    if (!options->json) {
        for (const ZooModel *const *model = zoo_models; *model; model++)
            printf("%-21s%s\n", (*model)->name, (*model)->summary);
        return EXIT_DONE;
    }
    tj_context *context = context_open(options);
    JsonValue *document = json_new(), *models = json_add_array(document, "models");
    bool ok = true;
    for (const ZooModel *const *model = zoo_models; ok && *model; model++)
        ok = describe(models, *model, context);
    return context_close(context, exit_status(json_print_if(ok, document)));
}

const Command zoo_command = {
    .name = "zoo",
    .operands = "",
    .summary = "list the built-in models",
    .details =
        "Lists the zoo, one model a line, its name first. Any command takes such a name for MODEL. The "
        "weights are seeded, unless --weights gives others. The JSON adds each model's inputs and its "
        "number of parameters.",
    .examples = "zoo",
    .options = OPTIONS(OPTION_json),
    .run = zoo,
};
