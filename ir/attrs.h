/* The attributes of a node, as one struct, so that they are written `&(Attrs){.axis = 1}` and read
 * `node->attrs->axis`. Code that treats all attributes alike walks `attr_table`. */
#pragma once

#include "ir/array.h"
#include "ir/dim.h"

struct CustomCallee;
struct CustomOps;

typedef struct Ints {
    const int64_t *at;
    int count;
} Ints;

#define INTS(...) ((Ints){(const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__}))})

/* Item `index`, or `absent` for an empty list: strides that are left out are all one. */
static inline int64_t ints_or(Ints ints, int index, int64_t absent) {
    return ints.count ? ints.at[index] : absent;
}

bool ints_equal(Ints a, Ints b);
bool ints_contain(Ints ints, int64_t item);
/* The list, or none if every item is `usual`, which is how an attribute spells that. */
Ints ints_unless_all(Ints ints, int64_t usual);

typedef enum Mode {
    MODE_NONE,
#define MODE(NAME, spelling) MODE_##NAME,
#include "ir/modes.def"
#undef MODE
    MODE_COUNT
} Mode;

/* NULL for MODE_NONE, which is also what mode_named gives for text that is no mode's. */
const char *mode_spelling(Mode mode);
Mode mode_named(const char *spelling);
/* The mode of a guard_size, and back. */
Mode relation_mode(Relation relation);
Relation mode_relation(Mode mode);

typedef enum AttrKind {
    ATTR_INT,
    ATTR_BOOL,
    ATTR_REAL,
    ATTR_DTYPE,
    ATTR_MODE,
    ATTR_STRING,
    ATTR_INTS,
    ATTR_DIMS,
    ATTR_ARRAY,
    ATTR_CALLEE
} AttrKind;

#define ATTR_TYPE_INT int64_t
#define ATTR_TYPE_BOOL bool
#define ATTR_TYPE_REAL double
#define ATTR_TYPE_DTYPE tj_dtype
#define ATTR_TYPE_MODE Mode
#define ATTR_TYPE_STRING const char *
#define ATTR_TYPE_INTS Ints
#define ATTR_TYPE_DIMS Dims
#define ATTR_TYPE_ARRAY Array *
#define ATTR_TYPE_CALLEE const struct CustomCallee *

typedef struct Attrs {
#define ATTR(name, KIND) ATTR_TYPE_##KIND name;
#include "ir/attrs.def"
#undef ATTR
} Attrs;

typedef enum AttrKey {
#define ATTR(name, KIND) ATTR_KEY_##name,
#include "ir/attrs.def"
#undef ATTR
    ATTR_KEY_COUNT
} AttrKey;

typedef struct AttrInfo {
    const char *name;
    AttrKind kind;
    size_t offset;
} AttrInfo;

extern const AttrInfo attr_table[ATTR_KEY_COUNT];
extern const Attrs no_attrs;

/* The field for `key`, to be cast to the type of its kind. */
void *attr_field(const Attrs *attrs, AttrKey key);
bool attr_present(const Attrs *attrs, AttrKey key);
/* ATTR_KEY_COUNT if there is none. */
AttrKey attr_named(const char *name);

/* Reals and arrays compare by their bits. */
bool attrs_equal(const Attrs *a, const Attrs *b);
uint64_t attrs_hash(const Attrs *attrs);

/* Copies lists, strings, callees and dimensions into `arena`, as dim_substitute does. `data` is not retained.
 */
bool attrs_substitute(Arena *arena, const Attrs *attrs, SymbolLookup lookup, void *user, Attrs *copy);
