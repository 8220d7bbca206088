/* Lists folders of pictures, and reads one that has a subfolder for each class. */
#include "cli/inputs/picture_folder.h"

#include "cli/files.h"
#include "cli/progress.h"
#include "cli/report.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_FILES = 1 << 24, MOST_DEPTH = 32 };

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* ---- Listing */

typedef struct Paths {
    Words words;
    int capacity;
} Paths;

typedef struct Listing {
    const char *root;
    Paths found, skipped;
    int visits;
    struct stat above[MOST_DEPTH];
} Listing;

static void add_path(Paths *paths, const char *path) {
    Words *words = &paths->words;
    if (words->count == paths->capacity) {
        paths->capacity = 2 * paths->capacity + 16;
        const char **items = NEW(const char *, paths->capacity);
        if (words->count) memcpy((void *)items, (const void *)words->items, words->count * sizeof *items);
        words->items = items;
    }
    words->items[words->count++] = path;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* NULL if it can be listed or read. */
static const char *obstacle(const Listing *listing, const char *path, int depth, struct stat *status) {
    if (stat(path, status) != 0 || access(path, R_OK) != 0) return strerror(errno);
    if (!S_ISDIR(status->st_mode)) return S_ISREG(status->st_mode) ? NULL : "it is not a regular file";
    for (int i = 0; i < depth; i++)
        if (listing->above[i].st_dev == status->st_dev && listing->above[i].st_ino == status->st_ino)
            return "it is a link to a folder above it";
    return depth < MOST_DEPTH ? NULL : formatted("it is more than %d folders deep", MOST_DEPTH);
}

static bool list_folder(Listing *listing, const char *prefix, int depth);

static bool list_entry(Listing *listing, const char *relative, int depth) {
    if (++listing->visits > MOST_FILES) return fail("%s: has more than %d files", listing->root, MOST_FILES);
    const char *path = path_in(listing->root, relative);
    struct stat status;
    const char *reason = obstacle(listing, path, depth, &status);
    if (reason) report_warning("skipped %s: %s", path, reason);
    if (reason || !S_ISDIR(status.st_mode)) {
        add_path(reason ? &listing->skipped : &listing->found, relative);
        return true;
    }
    listing->above[depth] = status;
    return list_folder(listing, formatted("%s/", relative), depth + 1);
}

static bool list_folder(Listing *listing, const char *prefix, int depth) {
    const char *folder = *prefix ? path_in(listing->root, prefix) : listing->root;
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) return fail("%s: %s", folder, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        ok = ok && list_entry(listing, formatted("%s%s", prefix, entries[i]->d_name), depth);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

bool list_files_below(const char *folder, Words *paths, Words *skipped) {
    Listing listing = {folder};
    if (stat(folder, &listing.above[0]) != 0) return fail("%s: %s", folder, strerror(errno));
    bool ok = list_folder(&listing, "", 1);
    *paths = listing.found.words;
    *skipped = listing.skipped.words;
    return ok;
}

tj_tensor *load_or_skip_picture(tj_context *context, const char *path, const tj_picture_options *options) {
    if (tj_context_error(context)) return NULL;
    tj_tensor *picture = tj_load_picture_with(context, path, options);
    const tj_error *error = tj_context_error(context);
    if (!error || error->status == TJ_ERROR_MEMORY) return picture;
    report_warning("skipped %s", error->message);
    tj_clear_error(context);
    return NULL;
}

/* ---- Classes */

/* Taking these for classes would train without complaint, and teach nothing. */
static bool check_not_split(const char *folder, Words paths) {
    static const char *const tests[] = {"val/", "valid/", "validation/", "test/", "testing/"};
    const char *train = NULL;
    bool has_test = false;
    for (int i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        if (strncasecmp(path, "train/", 6) == 0 || strncasecmp(path, "training/", 9) == 0) train = path;
        for (int k = 0; k < COUNT_OF(tests); k++)
            has_test |= strncasecmp(path, tests[k], strlen(tests[k])) == 0;
    }
    return !train || !has_test ||
           fail("%s: its subfolders are parts of a data set, not classes; give --data %s", folder,
                path_in(folder, split(train, '/').items[0]));
}

/* Pictures beyond this are read again for each use. A container may have far less memory than its machine. */
static size_t room_for_pixels(void) {
    double machine = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (size_t)fmax(fmin(machine / 4, 0x1p31), 0);
}

static bool read_sample(tj_context *context, const char *path, Samples *all, size_t *room) {
    tj_scope scope = tj_scope_begin(context);
    tj_tensor *picture = load_or_skip_picture(context, path, &all->reading);
    if (picture) {
        size_t size = (size_t)tj_element_count(picture);
        const uint8_t *pixels = size <= *room ? memcpy(allocate(size, 1), tj_data(picture), size) : NULL;
        if (pixels) *room -= size;
        all->items[all->count++] = (Sample){path, pixels, tj_size(picture, 2), tj_size(picture, 3)};
    }
    tj_scope_end(scope, NULL);
    return picture != NULL;
}

/* The paths of one class are adjacent. */
static void read_classes(tj_context *context, const char *folder, Words paths, Samples *all,
                         Classes *classes) {
    Words *names = &classes->names;
    size_t room = room_for_pixels();
    Progress progress = progress_begin("reading", 0, paths.count);
    for (int i = 0; i < paths.count && !tj_context_error(context); i++) {
        const char *path = path_in(folder, paths.items[i]), *slash = strchr(paths.items[i], '/');
        if (!slash) report_warning("skipped %s: it is in no class's subfolder", path);
        if (!slash || !read_sample(context, path, all, &room)) {
            classes->skipped_files++;
            continue;
        }
        const char *name = formatted("%.*s", (int)(slash - paths.items[i]), paths.items[i]);
        if (!names->count || strcmp(name, names->items[names->count - 1]) != 0)
            names->items[names->count++] = name;
        all->items[all->count - 1].label = names->count - 1;
        progress_show(&progress, i + 1, NULL, 0);
    }
    progress_end(&progress);
}

static void warn_of_empty_classes(const char *folder, Words classes) {
    Words subfolders = {0};
    list_folders(folder, &subfolders);
    for (int i = 0, next = 0; i < subfolders.count; i++)
        if (next < classes.count && strcmp(subfolders.items[i], classes.items[next]) == 0)
            next++;
        else
            report_warning("%s has no pictures, so it is no class", path_in(folder, subfolders.items[i]));
}

static void warn_of_unprintable_names(const char *folder, Words classes) {
    for (int i = 0; i < classes.count; i++)
        if (strcmp(printable(classes.items[i]), classes.items[i]) != 0)
            report_warning("%s: its name is not printable UTF-8, so class %d gets the label \"%s\"",
                           path_in(folder, classes.items[i]), i, classes.items[i]);
}

/* Each class keeps a picture to learn from, and is tested if it has another. */
static void hold_out(const Samples *all, double share, uint64_t seed, Dataset *dataset) {
    int64_t *order = NEW(int64_t, (size_t)all->count);
    dataset->train = dataset->test = *all;
    dataset->train.items = NEW(Sample, (size_t)all->count);
    dataset->test.items = NEW(Sample, (size_t)all->count);
    dataset->train.count = dataset->test.count = 0;
    for (int64_t first = 0, count; first < all->count; first += count) {
        for (count = 1;
             first + count < all->count && all->items[first + count].label == all->items[first].label;)
            count++;
        int64_t held = (int64_t)fmin(fmax(round(share * (double)count), 1), (double)(count - 1));
        shuffle(order, count, seed, -1 - all->items[first].label);
        for (int64_t i = 0; i < count; i++) {
            Samples *part = order[i] < held ? &dataset->test : &dataset->train;
            part->items[part->count++] = all->items[first + i];
        }
    }
}

bool dataset_from_pictures(tj_context *context, const char *folder, const tj_picture_options *picture,
                           double held_out, uint64_t seed, Dataset *dataset, Classes *classes) {
    Words paths, skipped;
    if (!list_files_below(folder, &paths, &skipped) || !check_not_split(folder, paths)) return false;
    Samples all = {folder,
                   NEW(Sample, paths.count),
                   0,
                   picture->channels,
                   picture->crop_height,
                   picture->crop_width,
                   *TJ_OPTIONS(tj_picture_options, .channels = picture->channels, .resize = picture->resize,
                               .resize_height = picture->resize_height, .resize_width = picture->resize_width,
                               .filter = picture->filter, .dtype = TJ_UINT8)};
    *classes = (Classes){{NEW(const char *, paths.count), 0}, skipped.count};
    read_classes(context, folder, paths, &all, classes);
    if (tj_context_error(context)) return false;
    warn_of_empty_classes(folder, classes->names);
    warn_of_unprintable_names(folder, classes->names);
    if (classes->names.count < 2)
        return fail("%s: has %s with PNG or JPEG pictures; it needs one for each class, and at least two",
                    folder, classes->names.count ? "one subfolder" : "no subfolder");
    hold_out(&all, held_out, seed, dataset);
    return dataset->test.count > 0 || fail("%s: no class has a second picture, to test with", folder);
}
