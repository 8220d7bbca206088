/* The model that `train` trains, with its data: a classifier of the zoo as it is, or any classifier of
 * pictures with a new head. */
#pragma once

#include "cli/inputs/model.h"
#include "cli/inputs/picture_folder.h"

/* The two children of a module that has a new head. */
#define TRUNK "trunk"
#define HEAD "head"

typedef struct Classifier {
    OpenModel model; /* its module is the one to train */
    Dataset data;
    tj_picture_options picture; /* what the model takes */

    /* These are for a new head. */
    Classes classes;
    tj_function *trunk;
    tj_function *running_trunk; /* that, or while it is trained its form in mixed precision */
    bool has_channels_first;    /* in the trunk's result */
    int64_t fixed_batch;        /* or 0, if the trunk takes any */
} Classifier;

/* Both start from `model`, with its name, options, context and zoo. */
bool classifier_for_idx(Classifier *classifier);
bool classifier_with_new_head(Classifier *classifier);

/* Model code for the classifier's module: the logits of a batch's pixels. They are prepared as `run` prepares
 * a picture's, so that the result can be used there. */
tj_tensor *classify_pixels(tj_module *module, tj_tensor *pixels);
const Classifier *classifier_of(const tj_module *module);

/* Writes the model with its new head, and the names of its classes. */
bool classifier_save(Classifier *classifier, const char *path, const char *labels_path);
/* The options that `run` needs in order to prepare a picture as in training, each after a space. */
const char *classifier_run_options(const Classifier *classifier);
