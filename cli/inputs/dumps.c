/* Reads a folder of dumped tensors. */
#include "cli/inputs/dumps.h"

#include "cli/files.h"
#include "cli/tensors.h"
#include "cli/value_names.h"

#include <string.h>
#include <unistd.h>

static const char *dump_path(const char *folder, const char *stem) {
    const char *npy = formatted("%s/%s.npy", folder, stem), *pb = formatted("%s/%s.pb", folder, stem);
    return access(npy, F_OK) == 0 ? npy : access(pb, F_OK) == 0 ? pb : NULL;
}

Words dumped_inputs(const char *folder) {
    int count = 0;
    while (dump_path(folder, formatted("input_%d", count)))
        count++;
    Words paths = {NEW(const char *, count), count};
    for (int i = 0; i < count; i++)
        paths.items[i] = dump_path(folder, formatted("input_%d", i));
    return paths;
}

/* N for "PREFIXN", otherwise -1. */
static int number_after(const char *prefix, const char *stem) {
    int64_t number;
    bool matches =
        strncmp(stem, prefix, strlen(prefix)) == 0 && parse_integer(stem + strlen(prefix), &number);
    return matches && number >= 0 && number < INT_MAX ? (int)number : -1;
}

tj_tensor *read_dumps(const OpenModel *model, const char *folder) {
    Words files;
    if (!list_files(folder, &files)) return NULL;
    tj_tensor **dumps = NEW(tj_tensor *, files.count);
    int count = 0;
    for (int i = 0; i < files.count; i++) {
        const char *file = files.items[i];
        if (!ends_with(file, ".npy") && !ends_with(file, ".pb")) continue;
        const char *stem = formatted("%.*s", (int)(strrchr(file, '.') - file), file);
        if (number_after("input_", stem) >= 0) continue;
        int index = number_after("output_", stem);
        const tj_port *output = index < 0 ? NULL : tj_function_output(model->function, index);
        tj_tensor *dump = read_tensor_file(model->context, formatted("%s/%s", folder, file));
        if (!(dumps[count++] =
                  tj_named(dump, output && *output->name ? output->name : value_name_of_stem(stem))))
            return NULL;
    }
    if (count == 0) fail("%s: has no .npy or .pb file to compare with", folder);
    return count ? tj_tuple_of(dumps, count) : NULL;
}
