/* Shuffles, crops, flips and batches samples. */
#include "cli/inputs/dataset.h"

#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>

/* A random crop may reach past an edge by this fraction of its side, so that it moves in any picture. */
enum { OVERHANG_DIVISOR = 16 };

bool samples_check_labels(const Samples *samples, int64_t classes) {
    for (int64_t i = 0; i < samples->count; i++)
        if (samples->items[i].label < 0 || samples->items[i].label >= classes)
            return fail("%s: label %" PRId64 " is %" PRId64 ", but the model has %" PRId64
                        " classes; \"num_classes\" in --config changes that",
                        samples->source, i, samples->items[i].label, classes);
    return true;
}

/* POSIX fixes erand48's numbers, so a run resumes alike on any system. */
typedef struct Random {
    unsigned short state[3];
} Random;

static uint64_t mixed(uint64_t seed, int64_t round) {
    return (seed * 0x9e3779b97f4a7c15U + (uint64_t)round + 1) * 0xbf58476d1ce4e5b9U;
}

static Random random_from(uint64_t start) {
    return (Random){
        {(unsigned short)(start >> 16), (unsigned short)(start >> 32), (unsigned short)(start >> 48)}};
}

static int64_t random_below(Random *random, int64_t end) {
    return (int64_t)(erand48(random->state) * (double)end);
}

void shuffle(int64_t *order, int64_t count, uint64_t seed, int64_t round) {
    Random random = random_from(mixed(seed, round));
    for (int64_t i = 0; i < count; i++) {
        int64_t other = random_below(&random, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

/* The centre is where tj_load_picture has it. */
static int64_t crop_start(Random *random, int64_t full, int64_t kept) {
    int64_t margin = full - kept, overhang = kept / OVERHANG_DIVISOR;
    return random ? random_below(random, margin + 2 * overhang + 1) - overhang
                  : margin / 2 + (margin % 4 == 3);
}

static int64_t clamped(int64_t index, int64_t extent) {
    return index < 0 ? 0 : index < extent ? index : extent - 1;
}

static void crop(const Samples *samples, const Sample *sample, const Epoch *epoch, Random random,
                 uint8_t *to) {
    int64_t top = crop_start(epoch->crops ? &random : NULL, sample->height, samples->height);
    int64_t left = crop_start(epoch->crops ? &random : NULL, sample->width, samples->width);
    bool flips = epoch->flips && random_below(&random, 2);
    for (int64_t channel = 0; channel < samples->channels; channel++)
        for (int64_t y = 0; y < samples->height; y++) {
            const uint8_t *row =
                sample->pixels +
                (channel * sample->height + clamped(top + y, sample->height)) * sample->width;
            for (int64_t x = 0; x < samples->width; x++)
                *to++ = row[clamped(left + (flips ? samples->width - 1 - x : x), sample->width)];
        }
}

static void add_to_batch(tj_context *context, const Samples *samples, const Epoch *epoch, int64_t index,
                         uint8_t *to) {
    Sample sample = samples->items[index];
    tj_scope scope = tj_scope_begin(context);
    if (!sample.pixels) {
        tj_tensor *picture = tj_load_picture_with(context, sample.path, &samples->reading);
        sample = (Sample){sample.path, tj_data(picture), tj_size(picture, 2), tj_size(picture, 3)};
    }
    uint64_t start = mixed(mixed(epoch->seed, epoch->number), index);
    if (sample.pixels) crop(samples, &sample, epoch, random_from(mixed(start ^ start >> 32, 0)), to);
    tj_scope_end(scope, NULL);
}

tj_tensor *samples_batch(tj_context *context, const Samples *samples, const Epoch *epoch, int64_t first,
                         int64_t count) {
    size_t size = (size_t)(samples->channels * samples->height * samples->width);
    uint8_t *pixels = calloc((size_t)count, size);
    int64_t *labels = calloc((size_t)count, sizeof *labels);
    if (!pixels || !labels) tj_fail_at(NULL, context, TJ_ERROR_MEMORY, "out of memory");
    for (int64_t i = 0; pixels && labels && i < count; i++) {
        int64_t place = (first + i) % samples->count, index = epoch->order ? epoch->order[place] : place;
        add_to_batch(context, samples, epoch, index, pixels + (size_t)i * size);
        labels[i] = samples->items[index].label;
    }
    tj_tensor *batch =
        tj_tuple(tj_from_data(context, TJ_UINT8,
                              TJ_LIST(count, samples->channels, samples->height, samples->width), pixels),
                 tj_from_data(context, TJ_INT64, TJ_LIST(count), labels));
    free(pixels);
    free(labels);
    return batch;
}
