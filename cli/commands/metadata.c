/* `tracejit metadata` */
#include "cli/inputs/model.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_SHOWN_VALUE = 72 };

static bool list_entries(const tj_module *module) {
    const char *key;
    for (int i = 0; (key = tj_metadata_key(module, i)); i++) {
        size_t size;
        const char *value = tj_metadata(module, key, &size);
        if (size <= LONGEST_SHOWN_VALUE && strlen(value) == size && !strcmp(printable(value), value))
            printf("%s: %s\n", printable(key), value);
        else
            printf("%s: (%zu bytes)\n", printable(key), size);
    }
    return true;
}

static bool write_entry(const tj_module *module, const char *path, const char *key) {
    size_t size;
    const char *value = tj_metadata(module, key, &size);
    if (!value) return fail("%s has no metadata \"%s\"", path, key);
    (void)fwrite(value, 1, size, stdout);
    return true;
}

static ExitStatus metadata(const Options *options) {
    const char *path = options->operands.items[0],
               *key = options->operands.count > 1 ? options->operands.items[1] : NULL;
    tj_context *context = context_open(options);
    const tj_module *module = tj_function_module(tj_load(context, path));
    return context_close(
        context, exit_status(module && (key ? write_entry(module, path, key) : list_entries(module))));
}

const Command metadata_command = {
    .name = "metadata",
    .operands = "FILE [KEY]",
    .least_operands = 1,
    .most_operands = 2,
    .summary = "show a model's metadata, or an archive's extra files",
    .details =
        "Lists the entries of a model's file, one a line, with the values that are short text. With a KEY, "
        "writes that entry's bytes as they are.",
    .examples = "metadata model.onnx\n"
                "metadata model.pt2 labels.txt",
    .options = OPTIONS(OPTION_map_files),
    .run = metadata,
};
