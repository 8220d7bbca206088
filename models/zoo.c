/* The table of models, and what they share. */
#include "models/zoo.h"

#include <math.h>
#include <string.h>

const ZooModel *const zoo_models[] = {
#define MODEL(name) &name##_model,
#include "models/zoo.def"
    NULL};

const ZooModel *zoo_find(const char *name) {
    const ZooModel *const *model = zoo_models;
    while (*model && strcmp((*model)->name, name) != 0)
        model++;
    return *model;
}

tj_tensor *zoo_input(const char *name, tj_tensor *example, int batch_axis) {
    return tj_named(tj_dynamic(example, batch_axis, "batch"), name);
}

tj_tensor *zoo_uniform(tj_module *module, const char *name, tj_list shape) {
    return zoo_input(name, tj_rand(tj_module_context(module), tj_module_dtype(module), shape), 0);
}

tj_tensor *zoo_normal(tj_module *module, const char *name, tj_list shape) {
    return zoo_input(name, tj_randn(tj_module_context(module), tj_module_dtype(module), shape), 0);
}

tj_tensor *zoo_imagenet_example(tj_module *module, int64_t batch) {
    return zoo_normal(module, "image", TJ_LIST(batch, 3, 224, 224));
}

static const ZooSetting *read_setting(tj_module *module, const char *key) {
    ZooSettings *settings = tj_module_user(module);
    for (int i = 0; settings && i < settings->count; i++)
        if (strcmp(settings->items[i].key, key) == 0) {
            settings->items[i].was_read = true;
            return &settings->items[i];
        }
    return NULL;
}

/* The message's place is the file of settings rather than a line of C. */
#define REFUSE(module, setting, wanted, ...)                                                               \
    tj_fail_at(((ZooSettings *)tj_module_user(module))->source, tj_module_context(module),                 \
               TJ_ERROR_ARGUMENT, "\"%s\" is %.80s, but must be " wanted, (setting)->key, (setting)->text, \
               __VA_ARGS__)

int64_t zoo_size(tj_module *module, const char *key, int64_t usual, int64_t most) {
    const ZooSetting *setting = read_setting(module, key);
    if (!setting) return usual;
    double size = setting->number;
    if (size >= 1 && size <= (double)most && size == floor(size)) return (int64_t)size;
    REFUSE(module, setting, "a whole number from 1 to %lld", (long long)most);
    return usual;
}

double zoo_fraction(tj_module *module, const char *key, double usual) {
    const ZooSetting *setting = read_setting(module, key);
    if (!setting) return usual;
    if (setting->number >= 0 && setting->number < 1) return setting->number;
    REFUSE(module, setting, "%s", "a number from 0 to below 1");
    return usual;
}

double zoo_positive(tj_module *module, const char *key, double usual) {
    const ZooSetting *setting = read_setting(module, key);
    if (!setting) return usual;
    if (setting->number > 0) return setting->number;
    REFUSE(module, setting, "%s", "a number above 0");
    return usual;
}

const char *zoo_choice(tj_module *module, const char *key, const char *usual, const char *choices) {
    const ZooSetting *setting = read_setting(module, key);
    if (!setting) return usual;
    for (const char *choice = choices; *choice;) {
        size_t length = strcspn(choice, "|");
        if (strlen(setting->text) == length && strncmp(choice, setting->text, length) == 0)
            return setting->text;
        choice += length + (choice[length] == '|');
    }
    REFUSE(module, setting, "%s", choices);
    return usual;
}
