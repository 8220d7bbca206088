/* Works out how to turn a picture into the tensor that a model takes. */
#include "cli/inputs/picture.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { LONGEST_SIDE = 1 << 15 };

bool is_picture(const char *path) {
    struct stat status;
    char start[4] = "";
    /* A pipe could not be read a second time. */
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
    if (!file) return false;
    bool is_whole = fread(start, sizeof start, 1, file) == 1;
    (void)fclose(file);
    return is_whole && (memcmp(start, "\x89PNG", 4) == 0 || memcmp(start, "\xff\xd8\xff", 3) == 0);
}

static bool is_channel_count(int64_t extent) {
    return extent == 1 || extent == 3;
}

/* A file's fixed height and width are filled by scaling and cropping. A zoo model says what it expects. */
static void follow_port(tj_picture_options *picture, const tj_port *port, bool fill) {
    picture->dtype = port->dtype;
    if (port->rank != 4) return;
    picture->channels_last = !is_channel_count(port->shape[1]) && is_channel_count(port->shape[3]);
    int64_t channels = port->shape[picture->channels_last ? 3 : 1];
    if (is_channel_count(channels)) picture->channels = (int)channels;
    int64_t height = port->shape[picture->channels_last ? 1 : 2],
            width = port->shape[picture->channels_last ? 2 : 3];
    if (!fill || height < 1 || width < 1 || height > LONGEST_SIDE || width > LONGEST_SIDE) return;
    picture->crop_height = (int)height;
    picture->crop_width = (int)width;
    picture->resize = (int)(height > width ? height : width);
}

/* N or WxH. Gives how many numbers there were, or 0. */
static int parse_size(const char *option, const char *text, int *width, int *height) {
    Words words = split_extents(text);
    int64_t sides[2];
    for (int i = 0; i < words.count; i++)
        if (i == 2 || !parse_integer(words.items[i], &sides[i]) || sides[i] < 1 || sides[i] > LONGEST_SIDE)
            return fail("--%s takes N or WxH, from 1 to %d, not \"%s\"", option, LONGEST_SIDE, text);
    *width = (int)sides[0];
    *height = (int)sides[words.count - 1];
    return words.count;
}

/* One number for each channel, or one for all. */
static bool parse_channels(const char *option, const char *text, int channels, double values[3]) {
    Words words = split(text, ',');
    bool ok = words.count == 1 || words.count == channels, divides = strcmp(option, "std") == 0;
    for (int i = 0; ok && i < channels; i++)
        ok = parse_real(words.items[i % words.count], &values[i]) && (!divides || values[i] > 0);
    return ok || fail("--%s takes one %snumber%s, not \"%s\"", option, divides ? "positive " : "",
                      channels == 1 ? "" : ", or three such as 0.5,0.4,0.3", text);
}

static bool follow_options(tj_picture_options *picture, const Options *options) {
    int width, height;
    switch (options->resize ? parse_size("resize", options->resize, &width, &height) : -1) {
    case 0: return false;
    case 1: picture->resize = width; break;
    case 2:
        picture->resize = picture->crop_height = picture->crop_width = 0;
        picture->resize_width = width;
        picture->resize_height = height;
        break;
    }
    return (!options->crop ||
            parse_size("crop", options->crop, &picture->crop_width, &picture->crop_height)) &&
           (!options->mean || parse_channels("mean", options->mean, picture->channels, picture->mean)) &&
           (!options->std || parse_channels("std", options->std, picture->channels, picture->std));
}

bool choose_picture_options(const OpenModel *model, const tj_port *port, tj_picture_options *picture) {
    *picture = model->zoo ? model->zoo->picture : (tj_picture_options){0};
    picture->struct_size = sizeof *picture;
    picture->channels = model->options->grey ? 1 : 3;
    if (port) follow_port(picture, port, !model->zoo);
    return follow_options(picture, model->options);
}
