/* The helpers of tensors.h. */
#include "cli/tensors.h"

#include <inttypes.h>
#include <string.h>

bool is_arithmetic_float(tj_dtype dtype) {
    return dtype >= TJ_FLOAT32 && dtype <= TJ_BFLOAT16;
}

bool is_complex(tj_dtype dtype) {
    return dtype == TJ_COMPLEX64 || dtype == TJ_COMPLEX128;
}

bool has_gradient(tj_dtype dtype) {
    return is_arithmetic_float(dtype) || is_complex(dtype);
}

bool is_integer(tj_dtype dtype) {
    return (dtype >= TJ_INT8 && dtype <= TJ_BOOL) || (dtype >= TJ_INT4 && dtype <= TJ_UINT2);
}

tj_dtype dtype_typed_as(const char *word) {
    return tj_dtype_named(strncmp(word, "fp", 2) == 0 ? formatted("f%s", word + 2) : word);
}

tj_tensor *read_tensor_file(tj_context *context, const char *path) {
    tj_tensor *content = tj_load_tensor(context, path);
    if (!content || tj_count(content) == 1) return tj_item(content, 0);
    return tj_fail_at(path, context, TJ_ERROR_ARGUMENT, "holds %d tensors, not one", tj_count(content));
}

tj_port port_of(tj_tensor *x) {
    tj_port port = {tj_name(x), tj_dtype_of(x), tj_rank(x)};
    for (int axis = 0; axis < port.rank; axis++) {
        port.shape[axis] = tj_size(x, axis);
        port.axis_names[axis] = tj_axis_name(x, axis);
    }
    return port;
}

const char *port_text(const tj_port *port) {
    const char *extents = "";
    for (int axis = 0; axis < port->rank; axis++)
        extents = formatted("%s%s%s", extents, axis ? ", " : "",
                            port->shape[axis] < 0 ? printable(port->axis_names[axis])
                                                  : formatted("%" PRId64, port->shape[axis]));
    return formatted("%s [%s]", tj_dtype_name(port->dtype), extents);
}

const char *type_text(tj_tensor *x) {
    tj_port port = port_of(x);
    return port_text(&port);
}

bool port_fits(const tj_port *port, tj_tensor *x) {
    if (tj_dtype_of(x) != port->dtype || tj_rank(x) != port->rank) return false;
    for (int axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] >= 0 && port->shape[axis] != tj_size(x, axis)) return false;
    return true;
}

static int64_t extent_named(const char *name, tj_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        for (int axis = 0; tensors[i] && axis < tj_rank(tensors[i]); axis++) {
            const char *other = tj_axis_name(tensors[i], axis);
            if (other && strcmp(other, name) == 0) return tj_size(tensors[i], axis);
        }
    return -1;
}

void bind_open_axes(tj_port *port, tj_tensor *const *tensors, int count) {
    for (int axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] < 0) port->shape[axis] = extent_named(port->axis_names[axis], tensors, count);
}

bool axis_names_clash(tj_tensor *tensors) {
    int count = tj_count(tensors);
    tj_tensor **items = NEW(tj_tensor *, count);
    for (int i = 0; i < count; i++) {
        tj_tensor *x = items[i] = tj_item(tensors, i);
        for (int axis = 0; axis < tj_rank(x); axis++) {
            const char *name = tj_axis_name(x, axis);
            if (name && extent_named(name, items, i + 1) != tj_size(x, axis)) return true;
        }
    }
    return false;
}

bool has_open_axes(const tj_port *port) {
    for (int axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] < 0) return true;
    return false;
}

JsonValue *json_append_tensor(JsonValue *array, tj_tensor *x) {
    JsonValue *object = json_add_object(array, NULL);
    json_add_text(object, "name", tj_name(x) ? tj_name(x) : "");
    json_add_text(object, "dtype", tj_dtype_name(tj_dtype_of(x)));
    JsonValue *shape = json_add_array(object, "shape");
    for (int axis = 0; axis < tj_rank(x); axis++)
        json_add_number(shape, NULL, (double)tj_size(x, axis));
    return object;
}
