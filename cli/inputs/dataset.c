/* Finds, checks, shuffles and batches IDX files. */
#include "cli/inputs/dataset.h"

#include "cli/files.h"
#include "cli/tensors.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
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
    *samples = (Samples){labels_path, tj_data(images),    tj_data(tj_cast(labels, TJ_INT64)),
                         count,       tj_size(images, 1), tj_size(images, 2)};
    return samples->labels;
}

bool dataset_read(tj_context *context, const char *folder, Dataset *dataset) {
    Words files;
    if (!list_files(folder, &files) || !read_samples(context, folder, files, false, &dataset->train) ||
        !read_samples(context, folder, files, true, &dataset->test))
        return false;
    return (dataset->train.height == dataset->test.height && dataset->train.width == dataset->test.width) ||
           fail("%s: the training and the test pictures differ in size", folder);
}

bool samples_check_labels(const Samples *samples, int64_t classes) {
    for (int64_t i = 0; i < samples->count; i++)
        if (samples->labels[i] < 0 || samples->labels[i] >= classes)
            return fail("%s: label %" PRId64 " is %" PRId64 ", but the model has %" PRId64
                        " classes; \"num_classes\" in --config changes that",
                        samples->labels_path, i, samples->labels[i], classes);
    return true;
}

/* POSIX fixes erand48's numbers, so a run resumes alike on any system. */
void samples_shuffle(const Samples *samples, uint64_t seed, int64_t epoch, int64_t *order) {
    uint64_t start = (seed * 0x9e3779b97f4a7c15U + (uint64_t)epoch + 1) * 0xbf58476d1ce4e5b9U;
    unsigned short state[3] = {(unsigned short)(start >> 16), (unsigned short)(start >> 32),
                               (unsigned short)(start >> 48)};
    for (int64_t i = 0; i < samples->count; i++) {
        int64_t other = (int64_t)(erand48(state) * (double)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
}

tj_tensor *samples_batch(tj_context *context, const Samples *samples, const int64_t *order, int64_t first,
                         int64_t count) {
    size_t size = (size_t)(samples->height * samples->width);
    uint8_t *pixels = calloc((size_t)count, size);
    int64_t *labels = calloc((size_t)count, sizeof *labels);
    if (!pixels || !labels) tj_fail_at(NULL, context, TJ_ERROR_MEMORY, "out of memory");
    for (int64_t i = 0; pixels && labels && i < count; i++) {
        int64_t sample = order ? order[first + i] : first + i;
        memcpy(pixels + (size_t)i * size, samples->pixels + (size_t)sample * size, size);
        labels[i] = samples->labels[sample];
    }
    tj_tensor *batch =
        tj_tuple(tj_from_data(context, TJ_UINT8, TJ_LIST(count, 1, samples->height, samples->width), pixels),
                 tj_from_data(context, TJ_INT64, TJ_LIST(count), labels));
    free(pixels);
    free(labels);
    return batch;
}
