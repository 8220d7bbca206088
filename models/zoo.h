/* The zoo: well-known networks written against the public API, with PyTorch's semantics and weight names. */
#pragma once

#include <tracejit.h>

typedef struct ZooModel {
    const char *name, *summary;
    tj_forward forward;
    /* Seeded inputs for a batch of this size, with their names and dynamic axes. */
    tj_tensor *(*example)(tj_module *module, int64_t batch);
    int64_t batch;      /* the usual size */
    tj_dtype dtype;     /* of its weights; float32 if not given */
    int least_inputs;   /* if the later ones may be left out */
    bool is_classifier; /* it maps images to a score for each class */
    /* How its published weights expect a picture; all zeros for any size, from 0 to 1. */
    tj_picture_options picture;
    /* For published weights under other names, as in tj_weights_options. */
    const char *(*rename)(void *settings, const char *name);
} ZooModel;

#define ZOO_IMAGENET_PICTURE        \
    {.resize = 256,                 \
     .crop_height = 224,            \
     .crop_width = 224,             \
     .mean = {0.485, 0.456, 0.406}, \
     .std = {0.229, 0.224, 0.225}}
#define ZOO_MNIST_PICTURE {.resize = 28, .crop_height = 28, .crop_width = 28}

#define MODEL(name) extern const ZooModel name##_model;
#include "models/zoo.def"

enum {
#define MODEL(name) ZOO_INDEX_OF_##name,
#include "models/zoo.def"
    ZOO_MODEL_COUNT
};

/* Ends with NULL. */
extern const ZooModel *const zoo_models[];

/* NULL if there is none. */
const ZooModel *zoo_find(const char *name);

/* Gives an example its name, and leaves its `batch_axis` open. */
tj_tensor *zoo_input(const char *name, tj_tensor *example, int batch_axis);
/* Such an input, of uniform or normal numbers of the module's dtype, with the batch first. */
tj_tensor *zoo_uniform(tj_module *module, const char *name, tj_list shape);
tj_tensor *zoo_normal(tj_module *module, const char *name, tj_list shape);
tj_tensor *zoo_imagenet_example(tj_module *module, int64_t batch);

/* ---- Settings change a model's sizes. They are its module's `user`, which may be NULL. */

typedef struct ZooSetting {
    const char *key;  /* "outer.inner" for a member of an object */
    const char *text; /* as the user wrote the value; a string without its quotes */
    double number;    /* NaN unless it is one */
    bool was_read;
} ZooSetting;

typedef struct ZooSettings {
    const char *source; /* for messages */
    ZooSetting *items;
    int count;
    char renamed[256]; /* room for a `rename` */
} ZooSettings;

/* Each gives `usual` where the setting is absent, and also after failing the context for a value that is not
 * a whole number from 1 to `most`, a number from 0 to below 1, a number above 0, or one of the words in
 * "a|b|c". */
int64_t zoo_size(tj_module *module, const char *key, int64_t usual, int64_t most);
double zoo_fraction(tj_module *module, const char *key, double usual);
double zoo_positive(tj_module *module, const char *key, double usual);
const char *zoo_choice(tj_module *module, const char *key, const char *usual, const char *choices);

enum { ZOO_MOST_WIDTH = 1 << 24, ZOO_MOST_LAYERS = 256 };
