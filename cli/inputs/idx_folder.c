/* Finds and checks IDX files. */
#include "cli/inputs/idx_folder.h"

#include "cli/files.h"
#include "cli/tensors.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

/* The one file such as train-images-idx3-ubyte[.gz]. Some copies add a prefix, or say "test" for "t10k". */
static const char *find_file(const char *folder, Words files, bool is_test, const char *content) {
    const char *pattern = formatted("*%s[-_.]%s[-_.]idx*", is_test ? "@(t10k|test)" : "train", content),
               *found = NULL;
    for (int i = 0; i < files.count; i++) {
        const char *file = files.items[i];
        if (fnmatch(pattern, file, FNM_EXTMATCH | FNM_PERIOD) != 0) continue;
        if (found && strcmp(file, formatted("%s.gz", found)) != 0) {
            fail("%s: has both %s and %s; keep one data set in a folder", folder, found, file);
            return NULL;
        }
        if (!found) found = file;
    }
    if (!found)
        fail("%s: has no file like %s-%s-idx%d-ubyte[.gz]", folder, is_test ? "t10k" : "train", content,
             strcmp(content, "images") == 0 ? 3 : 1);
    return found ? formatted("%s/%s", folder, found) : NULL;
}

static bool read_samples(tj_context *context, const char *folder, Words files, bool is_test,
                         Samples *samples) {
    const char *images_path = find_file(folder, files, is_test, "images");
    const char *labels_path = images_path ? find_file(folder, files, is_test, "labels") : NULL;
    if (!labels_path) return false;
    tj_tensor *images = read_tensor_file(context, images_path),
              *labels = read_tensor_file(context, labels_path);
    if (!images || !labels) return false;
    if (tj_dtype_of(images) != TJ_UINT8 || tj_rank(images) != 3 || tj_element_count(images) == 0)
        return fail("%s: is %s, not uint8 [pictures, height, width]", images_path, type_text(images));
    int64_t count = tj_size(images, 0);
    if (!is_integer(tj_dtype_of(labels)) || tj_rank(labels) != 1 || tj_size(labels, 0) != count)
        return fail("%s: is %s, not a class for each of %" PRId64 " pictures", labels_path, type_text(labels),
                    count);
    const uint8_t *pixels = tj_data(images);
    const int64_t *classes = tj_data(tj_cast(labels, TJ_INT64));
    int64_t height = tj_size(images, 1), width = tj_size(images, 2);
    *samples = (Samples){labels_path, NEW(Sample, (size_t)count), count, 1, height, width};
    for (int64_t i = 0; classes && i < count; i++)
        samples->items[i] = (Sample){NULL, pixels + i * height * width, height, width, classes[i]};
    return classes;
}

bool has_idx_files(const char *folder) {
    DIR *listing = opendir(folder);
    bool found = false;
    for (const struct dirent *entry; listing && !found && (entry = readdir(listing));)
        found = fnmatch("*[-_.]@(images|labels)[-_.]idx*", entry->d_name, FNM_EXTMATCH | FNM_PERIOD) == 0;
    if (listing) closedir(listing);
    return found;
}

bool dataset_from_idx(tj_context *context, const char *folder, Dataset *dataset) {
    Words files;
    if (!list_files(folder, &files) || !read_samples(context, folder, files, false, &dataset->train) ||
        !read_samples(context, folder, files, true, &dataset->test))
        return false;
    return (dataset->train.height == dataset->test.height && dataset->train.width == dataset->test.width) ||
           fail("%s: the training and the test pictures differ in size", folder);
}
