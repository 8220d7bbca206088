/* The values of a script while it is evaluated. Structure is always known: which objects there are, how long
 * a tuple is, which function a name means. Only tensors and numbers can be left to run time. */
#pragma once

#include "script/syntax/ast.h"
#include "tracer/core/tracer.h"

typedef enum ItemKind {
    ITEM_UNSET, /* a variable without a value; also what a failure returns */
    ITEM_NONE,
    ITEM_BOOL,   /* truth, or comparison, or a scalar in `tensor` */
    ITEM_INT,    /* dim, or a scalar in `tensor` */
    ITEM_FLOAT,  /* real, or a scalar in `tensor` */
    ITEM_STRING, /* text; also a device */
    ITEM_TENSOR,
    ITEM_ELLIPSIS,
    ITEM_FUNCTION, /* function */
    ITEM_CLASS,    /* class_def */
    ITEM_PATH,     /* text: a package or an op, such as "torch.nn.functional.relu" */
    ITEM_EXTERNAL, /* external */

    /* ---- These have a collection. The first three can change, and so have an identity. */
    ITEM_LIST,
    ITEM_DICT,
    ITEM_OBJECT, /* its keys are the names of its attributes */
    ITEM_TUPLE,  /* a named tuple has a class */
    ITEM_ENUM,   /* an int: the place of the member among its class's fields */
    ITEM_RANGE,  /* start, stop, step */
    ITEM_SLICE,  /* start, stop, step */
    ITEM_ZIP,    /* the iterables */
    ITEM_METHOD, /* the callee, self */
    ITEM_SUPER,  /* the class whose base is meant, self */
    ITEM_MAYBE,  /* a bool, and the value if that is true: an Optional that only the run decides */

    /* ---- What control flow leaves behind */
    ITEM_ROWS,      /* rows: in a list, a stretch of elements whose number only the run decides */
    ITEM_UNDEFINED, /* a value that no run will look at, so that it merges with anything */
    ITEM_LOST,      /* text: why a variable cannot be used */
    ITEM_CARRIED,   /* carried: in a loop's plan, what changes from iteration to iteration */
} ItemKind;

typedef struct Comparison {
    Dim left, right;
    Relation relation;
} Comparison;

typedef struct Collection Collection;

typedef struct Item {
    ItemKind kind;
    bool truth;
    bool is_dtype; /* an int that stands for one, which `view` must tell from a size */
    tj_tensor *tensor;
    union {
        const Comparison *comparison;
        Dim dim;
        double real;
        const char *text;
        const FunctionDef *function;
        const ClassDef *class_def;
        const struct External *external;
        Collection *collection;
        const struct Rows *rows;
        struct Carried *carried;
    };
} Item;

typedef VEC(Item) Items;

typedef struct Contents {
    Items items, keys;
} Contents;

/* Call collection_edit before changing one that may be older than the current branch or iteration. */
struct Collection {
    Contents contents;
    int born;                    /* the number of journals that had been opened by then */
    const ClassDef *class_def;   /* of an object or a named tuple */
    const FunctionDef *function; /* if these are the variables of a call */
    tj_module *module;           /* of a module, once it is bound */
};

#define NO_ITEM ((Item){ITEM_UNSET})
#define NONE_ITEM ((Item){ITEM_NONE})
#define ITEMS(...) ((Items){(Item[]){__VA_ARGS__}, COUNT_OF(((Item[]){__VA_ARGS__}))})

static inline Item bool_item(bool truth) {
    return (Item){ITEM_BOOL, .truth = truth};
}

static inline Item dim_item(Dim dim) {
    return (Item){ITEM_INT, .dim = dim};
}

static inline Item int_item(int64_t number) {
    return dim_item(dim_const(number));
}

static inline Item float_item(double real) {
    return (Item){ITEM_FLOAT, .real = real};
}

/* These three give NO_ITEM for NULL. */
static inline Item text_item(ItemKind kind, const char *text) {
    return text ? (Item){kind, .text = text} : NO_ITEM;
}

static inline Item string_item(const char *text) {
    return text_item(ITEM_STRING, text);
}

static inline Item tensor_item(tj_tensor *tensor) {
    return tensor ? (Item){ITEM_TENSOR, .tensor = tensor} : NO_ITEM;
}

static inline bool is_number(Item item) {
    return item.kind == ITEM_BOOL || item.kind == ITEM_INT || item.kind == ITEM_FLOAT;
}

static inline bool is_leaf(Item item) {
    return is_number(item) || item.kind == ITEM_TENSOR;
}

static inline bool has_collection(Item item) {
    return item.kind >= ITEM_LIST && item.kind <= ITEM_MAYBE;
}

static inline bool is_mutable(Item item) {
    return item.kind >= ITEM_LIST && item.kind <= ITEM_OBJECT;
}

static inline bool is_sequence(Item item) {
    return item.kind == ITEM_LIST || item.kind == ITEM_TUPLE;
}

/* None for an item without a collection. */
static inline Items items_of(Item item) {
    return has_collection(item) ? item.collection->contents.items : (Items){0};
}

/* A number whose value is known now. */
bool is_constant(Item item);
/* A bool that is known now to be `truth`. */
bool is_known(Item item, bool truth);
/* Python's complex: a named tuple of two floats, which the library defines. */
bool is_complex_number(Item item);
/* Of a constant number. */
double real_of(Item item);
int64_t int_of(Item item);

/* Whether they are certainly one value. Collections other than enums are compared by identity. */
bool items_identical(Item a, Item b);
/* "int", "Tensor", "List", or a class's name. */
const char *item_type_name(Item item);
/* As Python's str, or with `quoted` its repr. What only the run knows is shown as a formula or as "?". */
void item_print(Text *text, Item item, bool quoted);
