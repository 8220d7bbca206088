/* `tracejit zoo` */
#include "cli/subject.h"
#include "cli/tensors.h"

#include <stdio.h>

/* Without data, since no weight is drawn before it is needed. */
static bool describe(cJSON *models, const ZooModel *model, tj_context *context) {
    cJSON *object = json_append_object(models);
    cJSON_AddStringToObject(object, "name", model->name);
    cJSON_AddStringToObject(object, "summary", model->summary);
    tj_module *module = tj_module_new(context, .dtype = model->dtype);
    tj_tensor *example = model->example(module, model->batch);
    if (!tj_trace(module, model->forward, example)) return false;

    cJSON *inputs = cJSON_AddArrayToObject(object, "inputs");
    for (int i = 0; i < tj_count(example); i++)
        json_append_tensor(inputs, tj_item(example, i));
    tj_tensor *parameters = tj_parameters(module);
    int64_t count = 0;
    for (int i = 0; i < tj_count(parameters); i++)
        count += tj_element_count(tj_item(parameters, i));
    cJSON_AddNumberToObject(object, "parameters", (double)count);
    return parameters;
}

static ExitStatus zoo(const Options *options) {
    if (!options->json) {
        for (const ZooModel *const *model = zoo_models; *model; model++)
            printf("%-21s%s\n", (*model)->name, (*model)->summary);
        return EXIT_DONE;
    }
    tj_context *context = context_open(options);
    cJSON *document = cJSON_CreateObject(), *models = cJSON_AddArrayToObject(document, "models");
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
