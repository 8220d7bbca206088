/* Comparing, hashing and copying attributes, by the table. */
#include "ir/attrs.h"

#include "ir/custom.h"
#include "support/hash.h"
#include "support/integers.h"

#include <string.h>

/* Hashing a whole weight would read it from the disk. Equal hashes are followed by a full comparison. */
enum { HASHED_ARRAY_BYTES = 256 };

const AttrInfo attr_table[ATTR_KEY_COUNT] = {
#define ATTR(name, KIND) {#name, ATTR_##KIND, offsetof(Attrs, name)},
#include "ir/attrs.def"
#undef ATTR
};

const Attrs no_attrs = {0};

bool ints_equal(Ints a, Ints b) {
    return a.count == b.count && (a.count == 0 || memcmp(a.at, b.at, (size_t)a.count * sizeof *a.at) == 0);
}

bool ints_contain(Ints ints, int64_t item) {
    for (int i = 0; i < ints.count; i++)
        if (ints.at[i] == item) return true;
    return false;
}

Ints ints_unless_all(Ints ints, int64_t usual) {
    for (int i = 0; i < ints.count; i++)
        if (ints.at[i] != usual) return ints;
    return (Ints){0};
}

static const char *const mode_spellings[MODE_COUNT] = {
#define MODE(NAME, spelling) [MODE_##NAME] = (spelling),
#include "ir/modes.def"
#undef MODE
};

const char *mode_spelling(Mode mode) {
    return mode_spellings[mode];
}

Mode mode_named(const char *spelling) {
    for (Mode mode = MODE_NONE + 1; mode < MODE_COUNT; mode++)
        if (strcmp(mode_spellings[mode], spelling) == 0) return mode;
    return MODE_NONE;
}

Mode relation_mode(Relation relation) {
    static const Mode modes[] = {[RELATION_EQUAL] = MODE_EQUAL,
                                 [RELATION_NOT_EQUAL] = MODE_NOT_EQUAL,
                                 [RELATION_AT_MOST] = MODE_AT_MOST};
    return modes[relation];
}

Relation mode_relation(Mode mode) {
    if (mode == MODE_EQUAL) return RELATION_EQUAL;
    return mode == MODE_NOT_EQUAL ? RELATION_NOT_EQUAL : RELATION_AT_MOST;
}

void *attr_field(const Attrs *attrs, AttrKey key) {
    return (char *)attrs + attr_table[key].offset;
}

AttrKey attr_named(const char *name) {
    int key = 0;
    while (key < ATTR_KEY_COUNT && strcmp(attr_table[key].name, name) != 0)
        key++;
    return (AttrKey)key;
}

static bool fields_equal(AttrKind kind, const void *a, const void *b) {
    switch (kind) {
    case ATTR_INT:
    case ATTR_REAL: return memcmp(a, b, sizeof(int64_t)) == 0;
    case ATTR_BOOL: return *(const bool *)a == *(const bool *)b;
    case ATTR_DTYPE: return *(const tj_dtype *)a == *(const tj_dtype *)b;
    case ATTR_MODE: return *(const Mode *)a == *(const Mode *)b;
    case ATTR_INTS: return ints_equal(*(const Ints *)a, *(const Ints *)b);
    case ATTR_DIMS: return dims_equal(*(const Dims *)a, *(const Dims *)b);
    default: break;
    }
    const void *x, *y;
    memcpy(&x, a, sizeof x);
    memcpy(&y, b, sizeof y);
    if (!x || !y) return x == y;
    return kind == ATTR_STRING   ? strcmp(x, y) == 0
           : kind == ATTR_CALLEE ? callees_equal(x, y)
                                 : array_identical(x, y);
}

bool attr_present(const Attrs *attrs, AttrKey key) {
    return !fields_equal(attr_table[key].kind, attr_field(attrs, key), attr_field(&no_attrs, key));
}

bool attrs_equal(const Attrs *a, const Attrs *b) {
    for (AttrKey key = 0; a != b && key < ATTR_KEY_COUNT; key++)
        if (!fields_equal(attr_table[key].kind, attr_field(a, key), attr_field(b, key))) return false;
    return true;
}

static uint64_t hash_field(AttrKind kind, const void *field) {
    switch (kind) {
    case ATTR_INT:
    case ATTR_REAL: return hash_bytes(field, sizeof(int64_t));
    case ATTR_BOOL: return 1;
    case ATTR_DTYPE: return *(const tj_dtype *)field;
    case ATTR_MODE: return *(const Mode *)field;
    case ATTR_STRING: return hash_bytes(*(const char *const *)field, strlen(*(const char *const *)field));
    case ATTR_INTS:
        return hash_bytes(((const Ints *)field)->at, (size_t)((const Ints *)field)->count * sizeof(int64_t));
    case ATTR_DIMS: {
        const Dims *dims = field;
        uint64_t hash = 0;
        for (int i = 0; i < dims->count; i++)
            hash = hash_combine(hash, dim_hash(dims->at[i]));
        return hash;
    }
    case ATTR_CALLEE: return callee_hash(*(const CustomCallee *const *)field);
    case ATTR_ARRAY: break;
    }
    const Array *array = *(Array *const *)field;
    size_t size = (size_t)min_int((int64_t)array_bytes(array), HASHED_ARRAY_BYTES);
    return hash_combine(hash_bytes(array->data, size), (uint64_t)array->count);
}

uint64_t attrs_hash(const Attrs *attrs) {
    uint64_t hash = 0;
    for (AttrKey key = 0; attrs != &no_attrs && key < ATTR_KEY_COUNT; key++)
        if (attr_present(attrs, key))
            hash = hash_combine(hash + key, hash_field(attr_table[key].kind, attr_field(attrs, key)));
    return hash;
}

static bool substitute_field(Arena *arena, AttrKind kind, void *field, SymbolLookup lookup, void *user) {
    if (kind == ATTR_STRING) {
        const char **string = field;
        return !*string || (*string = arena_string(arena, *string));
    }
    if (kind == ATTR_CALLEE) {
        const CustomCallee **callee = field;
        return !*callee || (*callee = callee_copy(arena, *callee));
    }
    if (kind == ATTR_INTS) {
        Ints *ints = field;
        ints->at = ints->count ? arena_copy(arena, ints->at, (size_t)ints->count, sizeof *ints->at) : NULL;
        return ints->at || !ints->count;
    }
    if (kind != ATTR_DIMS || ((Dims *)field)->count == 0) return true;
    Dims *dims = field;
    Dim *copy = ARENA_NEW(arena, Dim, (size_t)dims->count);
    for (int i = 0; copy && i < dims->count; i++)
        copy[i] = dim_substitute(arena, dims->at[i], lookup, user);
    dims->at = copy;
    return !env_failed(arena->env);
}

bool attrs_substitute(Arena *arena, const Attrs *attrs, SymbolLookup lookup, void *user, Attrs *copy) {
    *copy = *attrs;
    for (AttrKey key = 0; key < ATTR_KEY_COUNT; key++)
        if (!substitute_field(arena, attr_table[key].kind, attr_field(copy, key), lookup, user)) return false;
    return true;
}
