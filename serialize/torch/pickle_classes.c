/* The fixed list of functions and classes that a pickle may name, and the data that each stands for. */
#include "serialize/torch/pickle_classes.h"

#include "serialize/torch/torch_types.h"

#include <string.h>

const Pickled *pickled_get(const Pickled *dict, const char *key) {
    for (int i = 0; dict && dict->kind == PICKLED_DICT && i < dict->items.count; i += 2)
        if (dict->items.at[i]->kind == PICKLED_STRING && !strcmp(dict->items.at[i]->text, key))
            return dict->items.at[i + 1];
    return NULL;
}

/* The item if it is there and of that kind, else NULL. */
static Pickled *item_of(const Pickled *tuple, int index, PickledKind kind) {
    return index < tuple->items.count && tuple->items.at[index]->kind == kind ? tuple->items.at[index] : NULL;
}

/* "FloatStorage" for torch.FloatStorage and torch.cuda.FloatStorage alike. */
static const char *last_name(const Pickled *global) {
    return strrchr(global->text, '.') + 1;
}

static Pickled *refuse_dtype(Arena *arena, const Pickled *global) {
    return env_fail_null(arena->env, TJ_ERROR_UNSUPPORTED, "tensors of %.100s are not supported",
                         global->text);
}

/* ("storage", class, key, device, element count). The device does not matter: the bytes are in the file. */
Pickled *pickled_storage(Arena *arena, const Pickled *id) {
    const Pickled *type = item_of(id, 1, PICKLED_GLOBAL), *key = item_of(id, 2, PICKLED_STRING);
    const Pickled *count = item_of(id, 4, PICKLED_INT);
    /* Old pickles of whole Python modules list each class's source in this way. */
    if (type && !count) return id->items.at[1];
    if (!type || !key || count->integer < 0)
        return env_fail_null(arena->env, TJ_ERROR_FORMAT, "a reference to a storage is malformed");
    tj_dtype dtype = torch_dtype_of_storage(last_name(type));
    if (!strcmp(last_name(type), "UntypedStorage")) dtype = TJ_UINT8;
    if (!strcmp(last_name(type), "QInt8Storage")) dtype = TJ_INT8;
    if (!dtype) return refuse_dtype(arena, type);
    return ARENA_KEEP(arena, (Pickled){PICKLED_STORAGE, dtype, key->text, .integer = count->integer});
}

static bool read_extents(const Pickled *tuple, int rank, int64_t *extents) {
    if (!tuple || tuple->items.count != rank) return false;
    for (int i = 0; i < rank; i++) {
        const Pickled *extent = item_of(tuple, i, PICKLED_INT);
        if (!extent || extent->integer < 0) return false;
        extents[i] = extent->integer;
    }
    return true;
}

/* (storage, offset, shape, strides, [requires_grad, hooks, [dtype], [flags]]) */
static Pickled *rebuild_tensor(Arena *arena, const Pickled *arguments) {
    const Pickled *storage = item_of(arguments, 0, PICKLED_STORAGE),
                  *offset = item_of(arguments, 1, PICKLED_INT);
    const Pickled *shape = item_of(arguments, 2, PICKLED_TUPLE);
    const Pickled *dtype = item_of(arguments, 6, PICKLED_GLOBAL);
    if (!storage || !offset || !shape || offset->integer < 0) return NULL;
    PickledTensor tensor = {storage->text, dtype ? torch_dtype_named(last_name(dtype)) : storage->dtype,
                            shape->items.count, offset->integer};
    if (dtype && !tensor.dtype) return refuse_dtype(arena, dtype);
    const Pickled *flags = arguments->items.at[arguments->items.count - 1];
    if (pickled_get(flags, "conj") || pickled_get(flags, "neg"))
        return env_fail_null(arena->env, TJ_ERROR_UNSUPPORTED,
                             "a tensor is a lazily conjugated or negated view; save its clone");
    if (tensor.rank > TJ_MAX_RANK)
        return env_fail_null(arena->env, TJ_ERROR_LIMIT, "a tensor has %d axes; the limit is %d", tensor.rank,
                             TJ_MAX_RANK);
    if (!read_extents(shape, tensor.rank, tensor.shape) ||
        !read_extents(item_of(arguments, 3, PICKLED_TUPLE), tensor.rank, tensor.strides))
        return NULL;
    PickledTensor *kept = ARENA_KEEP(arena, tensor);
    return kept ? ARENA_KEEP(arena, (Pickled){PICKLED_TENSOR, .tensor = kept}) : NULL;
}

/* (storage, offset, shape, strides, (scheme, scales, zero points, [axis]), ...) */
static Pickled *rebuild_quantized(Arena *arena, const Pickled *arguments) {
    const Pickled *parameters = item_of(arguments, 4, PICKLED_TUPLE);
    Pickled *codes = parameters && parameters->items.count >= 3 ? rebuild_tensor(arena, arguments) : NULL;
    Pickled *tensor = codes ? ARENA_KEEP(arena, (Pickled){PICKLED_OBJECT, .text = QUANTIZED_TENSOR}) : NULL;
    for (int i = 0; tensor && i < parameters->items.count; i++)
        if (!VEC_PUSH(arena, &tensor->items, i ? parameters->items.at[i] : codes)) return NULL;
    return tensor;
}

/* (tensor, requires_grad, ...) */
static Pickled *rebuild_parameter(Arena *arena, const Pickled *arguments) {
    (void)arena;
    return item_of(arguments, 0, PICKLED_TENSOR);
}

/* (function, subclass, the function's arguments, state): a tensor with Python attributes. */
static Pickled *rebuild_subclass(Arena *arena, const Pickled *arguments) {
    const Pickled *inner = item_of(arguments, 2, PICKLED_TUPLE);
    return inner ? rebuild_tensor(arena, inner) : NULL;
}

static Pickled *first_argument(Arena *arena, const Pickled *arguments) {
    (void)arena;
    return arguments->items.count ? arguments->items.at[0] : NULL;
}

/* Empty, to be filled by later instructions, or from Python 2 with a list of pairs. */
static Pickled *ordered_dict(Arena *arena, const Pickled *arguments) {
    Pickled *dict = ARENA_KEEP(arena, (Pickled){PICKLED_DICT}), *pairs = item_of(arguments, 0, PICKLED_LIST);
    for (int i = 0; dict && pairs && i < pairs->items.count; i++) {
        const Pickled *pair = pairs->items.at[i];
        if (pair->items.count != 2 || !VEC_PUSH(arena, &dict->items, pair->items.at[0]) ||
            !VEC_PUSH(arena, &dict->items, pair->items.at[1]))
            return NULL;
    }
    return dict;
}

static const struct {
    const char *name;
    Pickled *(*rebuild)(Arena *arena, const Pickled *arguments);
} known[] = {
    {"collections.OrderedDict", ordered_dict},
    {"torch.Size", first_argument},
    {"torch.device", first_argument},
    {"torch._tensor._rebuild_from_type_v2", rebuild_subclass},
    {"torch._utils._rebuild_parameter", rebuild_parameter},
    {"torch._utils._rebuild_parameter_with_state", rebuild_parameter},
    {"torch._utils._rebuild_qtensor", rebuild_quantized},
    {"torch._utils._rebuild_tensor", rebuild_tensor},
    {"torch._utils._rebuild_tensor_v2", rebuild_tensor},
    {"torch._utils._rebuild_tensor_v3", rebuild_tensor},
    {"torch.jit._pickle.build_boollist", first_argument},
    {"torch.jit._pickle.build_doublelist", first_argument},
    {"torch.jit._pickle.build_intlist", first_argument},
    {"torch.jit._pickle.build_tensorlist", first_argument},
    {"torch.jit._pickle.restore_type_tag", first_argument},
};

Pickled *pickled_call(Arena *arena, const Pickled *global, const Pickled *arguments) {
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(known[i].name, global->text) != 0) continue;
        Pickled *made = known[i].rebuild(arena, arguments);
        if (!made) env_fail(arena->env, TJ_ERROR_FORMAT, "the arguments of %s are malformed", global->text);
        return made;
    }
    Pickled object = {PICKLED_OBJECT, .text = global->text,
                      .items = {arguments->items.at, arguments->items.count}};
    return ARENA_KEEP(arena, object);
}
