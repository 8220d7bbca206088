/* Small things that the commands do with tensors. */
#pragma once

#include "cli/json.h"
#include "cli/report.h"

#include <tracejit.h>

bool is_arithmetic_float(tj_dtype dtype);
bool is_complex(tj_dtype dtype);
bool has_gradient(tj_dtype dtype);
bool is_integer(tj_dtype dtype);

/* As tj_dtype_named, and also "fp16", "fp32" and "fp64", which is how --amp spells them. */
tj_dtype dtype_typed_as(const char *word);

/* The one tensor in a file; NULL after an error. */
tj_tensor *read_tensor_file(tj_context *context, const char *path);

/* Its name, dtype, shape and dynamic axes. The strings last as long as the tensor. */
tj_port port_of(tj_tensor *x);
/* Such as "float32 [batch, 3, 224, 224]". */
const char *port_text(const tj_port *port);
const char *type_text(tj_tensor *x);
/* Whether it has the port's dtype, rank and fixed extents. */
bool port_fits(const tj_port *port, tj_tensor *x);

/* Gives a dynamic axis the extent of an axis of the same name among `tensors`, if there is one. */
void bind_open_axes(tj_port *port, tj_tensor *const *tensors, int count);
bool has_open_axes(const tj_port *port);
/* Whether two dynamic axes among the tensors have one name and different extents. */
bool axis_names_clash(tj_tensor *tensors);

/* Appends {"name", "dtype", "shape"} to a JSON array, and gives that object. */
JsonValue *json_append_tensor(JsonValue *array, tj_tensor *x);
