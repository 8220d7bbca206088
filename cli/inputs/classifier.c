/* Makes the classifier to train, cutting a model's head off where it gets a new one. */
#include "cli/inputs/classifier.h"

#include "cli/files.h"
#include "cli/inputs/idx_folder.h"
#include "cli/inputs/picture.h"
#include "cli/tensors.h"

#include <math.h>
#include <string.h>

enum { USUAL_SIDE = 224, LEAST_MASK = 10000 /* no trained weight is that large */ };

const Classifier *classifier_of(const tj_module *module) {
    return (const Classifier *)((char *)tj_module_user(module) - offsetof(Classifier, model.settings));
}

/* ---- Model code */

/* A map of features, or a sequence of them, is averaged. */
static tj_tensor *with_new_head(tj_module *module, tj_tensor *input) {
    const Classifier *classifier = classifier_of(module);
    tj_tensor *features = tj_cast(tj_call(classifier->running_trunk, input), TJ_FLOAT32);
    int64_t axes[TJ_MAX_RANK];
    int count = tj_rank(features) - 2;
    for (int i = 0; i < count; i++)
        axes[i] = i + 1 + classifier->has_channels_first;
    if (count > 0) features = tj_mean(features, .axes = tj_integers(axes, count));
    return tj_named(tj_linear(module, HEAD, features, .out = classifier->classes.names.count), "logits");
}

/* Grey pixels stand for each channel. */
static tj_tensor *prepared(const tj_picture_options *picture, tj_tensor *pixels) {
    tj_tensor *x = pixels, *channels[3];
    if (picture->dtype != TJ_UINT8) {
        x = tj_div(tj_cast(pixels, picture->dtype), 255);
        for (int i = 0; i < picture->channels; i++) {
            tj_tensor *own = tj_size(pixels, 1) == 1 ? x : tj_slice(x, 1, i, i + 1);
            channels[i] = tj_div(tj_sub(own, picture->mean[i]), picture->std[i] > 0 ? picture->std[i] : 1);
        }
        x = tj_cat(tj_tuple_of(channels, picture->channels), 1);
    }
    return picture->channels_last ? tj_permute(x, TJ_LIST(0, 2, 3, 1)) : x;
}

tj_tensor *classify_pixels(tj_module *module, tj_tensor *pixels) {
    const Classifier *classifier = classifier_of(module);
    tj_tensor *input = prepared(&classifier->picture, pixels);
    return classifier->trunk ? with_new_head(module, input) : classifier->model.zoo->forward(module, input);
}

/* ---- The zoo's */

/* The model's own example settles its weights, so that they are the ones that the other commands load. */
static bool trace_zoo_model(OpenModel *model) {
    if (!model_make_module(model)) return false;
    model->function = tj_trace(model->module, model->zoo->forward, model->zoo->example(model->module, 2));
    return model->function;
}

bool classifier_for_idx(Classifier *classifier) {
    OpenModel *model = &classifier->model;
    if (!dataset_from_idx(model->context, model->options->data, &classifier->data) ||
        !trace_zoo_model(model) || !model_finish_module(model) ||
        !amp_convert_weights(model->options, model->function))
        return false;
    classifier->picture = model->zoo->picture;
    classifier->picture.channels = (int)tj_function_input(model->function, 0)->shape[1];
    classifier->picture.dtype = tj_module_dtype(model->module);
    int64_t classes = tj_function_output(model->function, 0)->shape[1];
    return samples_check_labels(&classifier->data.train, classes) &&
           samples_check_labels(&classifier->data.test, classes);
}

/* ---- The input */

/* A batch has one size, so what neither the model nor the options say is filled in. */
static bool settle_size(tj_picture_options *picture) {
    int height = picture->resize_height ? picture->resize_height : picture->resize;
    int width = picture->resize_width ? picture->resize_width : picture->resize;
    if (!picture->crop_height) {
        picture->crop_height = height ? height : USUAL_SIDE;
        picture->crop_width = width ? width : USUAL_SIDE;
    }
    if (!height) height = width = picture->resize = (int)fmax(picture->crop_height, picture->crop_width);
    return (height >= picture->crop_height && width >= picture->crop_width) ||
           fail("cannot crop %dx%d out of a picture that is resized to %dx%d", picture->crop_width,
                picture->crop_height, width, height);
}

/* `port` is NULL for a file that does not say what it takes. */
static tj_tensor *example_input(const Classifier *classifier, const tj_port *port) {
    const tj_picture_options *picture = &classifier->picture;
    bool is_fixed = port && port->shape[0] >= 0;
    int64_t batch = is_fixed ? port->shape[0] : 2, height = picture->crop_height, width = picture->crop_width;
    tj_tensor *x = tj_placeholder(classifier->model.context, picture->dtype,
                                  picture->channels_last ? TJ_LIST(batch, height, width, picture->channels)
                                                         : TJ_LIST(batch, picture->channels, height, width));
    if (!is_fixed) x = tj_dynamic(x, 0, port ? port->axis_names[0] : "batch");
    return port ? tj_named(x, port->name) : x;
}

static bool takes_pictures(const OpenModel *model, const tj_port *port) {
    if (tj_function_input_count(model->function) > 1 || tj_function_input_count(model->function) == 0)
        return fail("%s: has %d inputs, but a classifier of pictures has one", model->name,
                    tj_function_input_count(model->function));
    if (!port || (port->rank == 4 && port->shape[0] != 0 &&
                  (port->dtype == TJ_UINT8 || is_arithmetic_float(port->dtype))))
        return true;
    return fail("%s: its input is %s, not a batch of pictures", model->name, port_text(port));
}

/* Leaves the model's function with the pictures' size fixed. */
static bool open_for_pictures(Classifier *classifier) {
    OpenModel *model = &classifier->model;
    tj_picture_options *picture = &classifier->picture;
    if (model->zoo ? !trace_zoo_model(model) : !model_load(model, NULL)) return false;
    const tj_port *port = tj_function_input(model->function, 0);
    if (!takes_pictures(model, port) || !choose_picture_options(model, port, picture) ||
        !settle_size(picture))
        return false;
    if (!picture->dtype) picture->dtype = TJ_FLOAT32;
    if (picture->dtype == TJ_UINT8 && (model->options->mean || model->options->std))
        return fail("%s: takes pixels as uint8, which cannot have --mean or --std", model->name);
    tj_tensor *example = example_input(classifier, port);
    if (!example) return false;
    if (model->zoo) {
        if (!model->options->weights && !model->options->resume)
            report_warning("without --weights, %s starts from random ones", model->name);
        model->function = tj_trace(model->module, model->zoo->forward, example);
        return model->function && model_finish_module(model);
    }
    if (port && !port_fits(port, example))
        return fail("%s: takes %s, but the pictures would be %s", model->name, port_text(port),
                    type_text(example));
    return model_load(model, example) && model_finish_module(model);
}

/* ---- The trunk */

static bool has_op(const tj_node *node, const char *op) {
    return strcmp(tj_node_op(node), op) == 0;
}

static bool check_eval_mode(const OpenModel *model, tj_graph *graph) {
    for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node))
        if (has_op(node, "batch_norm_training") || has_op(node, "dropout"))
            return fail("%s: was saved in training mode, so it cannot be tested; save it in eval mode",
                        model->name);
    return graph != NULL;
}

/* The head is the last layer with a weight for each class. What follows it, such as a softmax, goes too. */
static const tj_node *last_layer(tj_graph *graph) {
    const tj_node *last = NULL;
    for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node))
        if (!tj_node_owner(node) &&
            (has_op(node, "linear") || has_op(node, "matmul") || has_op(node, "conv")))
            last = node;
    return last;
}

/* The mark keeps the value %5 apart from the module "5" of a Sequential. NULL after an error. */
static const char *name_of(tj_graph *graph, const tj_value *value) {
    const char *label = tj_value_label(graph, value);
    return label ? formatted("%%%s", label) : NULL;
}

static tj_function *up_to_first_output(tj_function *function) {
    const char *name = tj_function_output(function, 0)->name;
    if (name && *name) return tj_cut(function, .outputs = name);
    tj_graph *graph = tj_graph_of(function);
    return tj_cut(function, .outputs = name_of(graph, tj_graph_output(graph, 0)));
}

static bool cut_trunk(Classifier *classifier) {
    const OpenModel *model = &classifier->model;
    const char *features = model->options->features;
    if (tj_function_output_count(model->function) < 1) return fail("%s: has no output", model->name);
    tj_function *whole = features ? model->function : up_to_first_output(model->function);
    tj_graph *graph = tj_graph_of(whole);
    if (!check_eval_mode(model, graph)) return false;
    const tj_node *head = features ? NULL : last_layer(graph);
    if (!features && !head)
        return fail("%s: has no last layer to replace; name what the new one is to read with --features",
                    model->name);
    classifier->trunk =
        tj_cut(whole, .outputs = head ? name_of(graph, tj_node_input(head, 0)) : features, .copy = true);
    if (!classifier->trunk) return false;
    const tj_port *input = tj_function_input(classifier->trunk, 0),
                  *result = tj_function_output(classifier->trunk, 0);
    if (tj_function_output_count(classifier->trunk) != 1)
        return fail("--features takes one name, not \"%s\"", features);
    /* A quantized layer reads codes, whose scale may change with every batch. */
    if (result->rank < 2 || result->shape[0] != input->shape[0] || !is_arithmetic_float(result->dtype))
        return fail("%s: \"%s\" is %s, not the features of each picture; name those with --features",
                    model->name, result->name, port_text(result));
    classifier->has_channels_first =
        head ? has_op(head, "conv") : result->rank == 4 && !classifier->picture.channels_last;
    classifier->fixed_batch = input->shape[0] < 0 ? 0 : input->shape[0];
    return true;
}

/* An ONNX file does not tell its weights from constants, such as an exponent or a mask. */
static void freeze_constants(tj_module *trunk) {
    tj_scope scope = tj_scope_begin(tj_module_context(trunk));
    tj_tensor *parameters = tj_parameters(trunk);
    for (int i = 0; i < tj_count(parameters); i++) {
        tj_tensor *parameter = tj_item(parameters, i);
        int64_t count = tj_element_count(parameter);
        tj_scope inner = tj_scope_begin(tj_module_context(trunk));
        const double *elements = tj_data(tj_cast(parameter, TJ_FLOAT64));
        bool is_constant = count <= 1;
        for (int64_t k = 0; elements && k < count; k++)
            is_constant |= !(fabs(elements[k]) < LEAST_MASK);
        tj_scope_end(inner, NULL);
        if (is_constant) tj_set_frozen(trunk, tj_name(parameter), true);
    }
    tj_scope_end(scope, NULL);
}

bool classifier_with_new_head(Classifier *classifier) {
    OpenModel *model = &classifier->model;
    const Options *options = model->options;
    if (!open_for_pictures(classifier) || !cut_trunk(classifier) ||
        !dataset_from_pictures(model->context, options->data, &classifier->picture, options->hold_out,
                               (uint64_t)options->seed, &classifier->data, &classifier->classes))
        return false;
    tj_module *trunk = tj_function_module(classifier->trunk);
    if (options->freeze)
        tj_set_frozen(trunk, NULL, true);
    else
        freeze_constants(trunk);
    classifier->running_trunk = amp_function(options, classifier->trunk);
    model->module = tj_module_new(model->context, .user = &model->settings);
    return tj_attach(model->module, TRUNK, trunk);
}

/* ---- The result */

bool classifier_save(Classifier *classifier, const char *path, const char *labels_path) {
    tj_module *module = classifier->model.module;
    classifier->running_trunk = classifier->trunk;
    tj_set_training(module, false);
    tj_set_frozen(module, NULL, false);
    tj_tensor *example = example_input(classifier, tj_function_input(classifier->trunk, 0));
    JsonValue *json = json_new(), *names = json_add_object(json, "id2label");
    for (int i = 0; i < classifier->classes.names.count; i++)
        json_add_text(names, formatted("%d", i), classifier->classes.names.items[i]);
    return tj_save(tj_trace(module, with_new_head, example), path) &&
           write_text_file(labels_path, formatted("%s\n", json_text(json)));
}

static const char *channels_option(const char *name, const double *values, int count) {
    if (values[0] == 0 && values[count / 2] == 0 && values[count - 1] == 0) return "";
    const char *text = formatted(" --%s %.9g", name, values[0]);
    for (int i = 1; i < count; i++)
        text = formatted("%s,%.9g", text, values[i]);
    return text;
}

const char *classifier_run_options(const Classifier *classifier) {
    const tj_picture_options *picture = &classifier->picture;
    const char *size = "";
    if (picture->resize_height)
        size = formatted(" --resize %dx%d --crop %dx%d", picture->resize_width, picture->resize_height,
                         picture->crop_width, picture->crop_height);
    else if (picture->resize != (int)fmax(picture->crop_height, picture->crop_width))
        size = formatted(" --resize %d", picture->resize);
    return formatted("%s%s%s", size, channels_option("mean", picture->mean, picture->channels),
                     channels_option("std", picture->std, picture->channels));
}
