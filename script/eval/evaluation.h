/* One run of a script through the tracer. It computes what is known and calls the tracer for the rest.
 * Outside a recording everything is known, so the same code is a plain interpreter.
 *
 * After an error every function returns NO_ITEM, NULL or false, and accepts those. */
#pragma once

#include "ir/bindings.h"
#include "script/eval/item.h"
#include "script/script.h"

enum {
    MAX_CALL_DEPTH = 100,
    MAX_EVALUATION_DEPTH = 600, /* of expressions, blocks and nested values, through all the open calls */
    MAX_EVALUATION_STEPS = 20 * 1000 * 1000,
    MAX_EVALUATION_BYTES = 1 << 30,
    /* What one loop or recursion may take before it has shown that it will end. */
    MAX_OPEN_ENDED_STEPS = 5 * 1000 * 1000,
    MAX_OPEN_ENDED_BYTES = 128 << 20,
    STRING_BYTES_PER_STEP = 512, /* that are only read */
};

typedef struct Effort {
    int64_t steps, bytes;
} Effort;

/* After a function's own variables, its frame has these. */
typedef enum HiddenSlot {
    SLOT_SKIPPING, /* after a continue, a break or a return */
    SLOT_STOPPED,  /* after a break or a return */
    SLOT_RETURNED,
    SLOT_RESULT,
    HIDDEN_SLOT_COUNT
} HiddenSlot;

typedef struct ScriptFrame {
    const Unit *unit;
    Collection *slots; /* NULL at the top level */
    const struct ScriptFrame *caller;
} ScriptFrame;

/* What holds inside a branch or an iteration: left <= right. */
typedef struct Fact {
    Dim left, right;
    const struct Fact *outer;
} Fact;

typedef struct Running {
    int64_t statement, outer; /* the innermost, and the one that it is part of or is called by */
} Running;

/* A branch on sizes may leave a variable with two ranks, which only later code brings together again. Then
 * the rest of a block, from some statement on, is recorded once for each side of the condition. */
typedef struct Split {
    int64_t statement;
    Comparison condition;
} Split;

typedef VEC(Split) Splits;

typedef struct Declared {
    PortKind kind;
    tj_init init;     /* while nothing has looked at its elements, it need not have any */
    tj_tensor *bound; /* the module's weight */
} Declared;

typedef struct Evaluation {
    Arena arena;
    tj_context *context;
    tj_script *script;
    tj_module *root, *module; /* the script's, and the one whose method is running */
    ScriptFrame frame;
    Map globals;
    Item entry;                /* the function, or the object whose method is run */
    VEC(Collection *) modules; /* in the order in which they were bound, which never changes */

    /* The last place outside the library; without a source in an exported program. After an error, they stay
     * where it happened. */
    Place place;
    const FunctionDef *function;
    Place origin_place;
    const char *origin;

    int depth, calls;
    int64_t steps;
    size_t bytes_before; /* what the recording had when the evaluation began */
    Effort withheld;     /* of the limits, by the loops and recursions that are being unrolled */
    bool has_made_rows;  /* until then no list need be searched for them */
    bool raised;         /* the error is one that the script would raise when it ran */
    bool exhausted;      /* the error is that the steps or the memory ran out */
    bool no_grad;

    int journal_count;
    struct Journal *journal;
    const Fact *facts;
    const void *restarted_loop; /* the error only asks this loop to be planned again */
    Map aliases, stale, handed_on;
    uint64_t oldest_made_stale; /* the serial number of a tensor, since the current iteration began */
    VEC(struct Stored *) stored;
    Map stored_of, storages, assigned_to;
    bool has_written_stored;
    Map archive_storages; /* for each tensor of an archive */
    Map requiring_gradient;
    Map edits; /* where the call last changed an attribute, or a collection that is older than itself */

    /* The statements outside the library are numbered from 1 as they run. */
    int64_t statement_count;
    Running running;
    Splits splits;      /* in the order of their statements */
    Split lossy_branch; /* the last on sizes whose arms left a variable that cannot be merged */
    int64_t around_lossy_branch;
    bool split_failed; /* the condition of one is not known that early */

    Map folded; /* an Array for each value that is made of constants, and the value itself for others */
    /* See decisions.c. The first holds the values of the numbers that a call is given, or finds in state. */
    Map numbers, hoisted, decided;
    bool decides_control, could_decide_control;

    /* Set while sizes that are clamped, as by a slice, may be assumed to behave as in these examples. */
    Bindings *examples;
    bool constructing; /* `__init__` and the top level are running, eagerly */
    Map declared;      /* a Declared for each tensor that is, or is to become, a weight */
    Items constants;   /* of an archive */
} Evaluation;

/* What an error says of its place. */
typedef struct Whereabouts {
    Place place;
    const FunctionDef *function;
    tj_module *module;
} Whereabouts;

typedef struct Arguments {
    Items positional;
    Items keywords, values;
} Arguments;

#define POSITIONAL(...) ((Arguments){ITEMS(__VA_ARGS__)})

/* ---- evaluation.c */

Env *eval_env(const Evaluation *eval);
bool eval_ok(const Evaluation *eval);
Item no_item(bool failure); /* for `return no_item(env_fail(...))` */
/* A mistake in the script, something outside the subset, and an exception. */
#define eval_fail(eval, ...) no_item(env_fail(eval_env(eval), TJ_ERROR_ARGUMENT, __VA_ARGS__))
#define eval_refuse(eval, ...) no_item(env_fail(eval_env(eval), TJ_ERROR_UNSUPPORTED, __VA_ARGS__))
Item eval_raise(Evaluation *eval, const char *format, ...) PRINTF_LIKE(2, 3);
/* Gives the error its place and its source line. */
void eval_explain(Evaluation *eval);
void eval_move_to(Evaluation *eval, Place place);
Whereabouts eval_whereabouts(const Evaluation *eval);
/* Does nothing for NULL, or after an error. */
void eval_return_to(Evaluation *eval, const Whereabouts *whereabouts);
/* `index` is that of a module's attribute, or -1 for any part of another collection. */
void eval_note_edit(Evaluation *eval, const Collection *collection, int index);
/* Goes back to the last such place, if there is one, for errors that show only when the call has ended. */
void eval_move_to_edit(Evaluation *eval, const Collection *collection, int index);
/* Gives the nodes that follow the current place and module. */
void eval_set_origin(Evaluation *eval);
/* Copies and frees the text. */
Item eval_finish_string(Evaluation *eval, Text *text);

/* ---- effort.c: the limits of steps, memory and depth */

bool eval_spend(Evaluation *eval, int64_t steps);
/* Fails at once where a step for each of `count` items would fail later. */
void eval_expect_steps(Evaluation *eval, int64_t count);
int *eval_descend(Evaluation *eval); /* for DESCEND_OR_RETURN */

/* A loop or a recursion that is being unrolled. */
typedef struct Unrolling {
    Effort start, outer; /* what had been taken, and what was withheld, when it began */
} Unrolling;

Unrolling unrolling_begin(const Evaluation *eval);
/* Limits the code from here on, which brings the unrolling to `done` of its `count` iterations. `done` is
 * zero if there is no end in sight. */
void unrolling_limit(Evaluation *eval, const Unrolling *unrolling, int64_t done, int64_t count);
/* Whether it has taken so much that the rest had better be recorded as a `loop`. */
bool unrolling_is_large(const Evaluation *eval, const Unrolling *unrolling);
void unrolling_end(Evaluation *eval, const Unrolling *unrolling);

/* ---- collections.c */

bool items_add(Evaluation *eval, Items *items, Item item);
/* These copy the items. */
Item collection_item(Evaluation *eval, ItemKind kind, Items items);
Item collection_copy(Evaluation *eval, Item original);
Item dims_item(Evaluation *eval, Dims dims);
/* The contents, to be changed. NULL on failure. */
Contents *collection_edit(Evaluation *eval, Collection *collection);
/* The place of a key or of an attribute, else -1. */
int collection_find(Evaluation *eval, const Collection *collection, Item key);
Item collection_get(Evaluation *eval, const Collection *collection, const char *name);
bool collection_put(Evaluation *eval, Collection *collection, Item key, Item value);
bool collection_remove(Evaluation *eval, Collection *collection, int index);

Item frame_flag(const Evaluation *eval, HiddenSlot slot);
void frame_set_flag(Evaluation *eval, HiddenSlot slot, Item value);
void frame_clear_flags(Evaluation *eval); /* as a call starts with them */
void frame_set(Evaluation *eval, int slot, Item value);

/* ---- scalars.c: between numbers, dimensions and tensors */

/* The one element of the tensor as a bool, an int or a float; a constant or a dimension if that is known. */
Item number_from_tensor(Evaluation *eval, ItemKind kind, tj_tensor *tensor);
/* NO_ITEM for NULL. */
Item number_from_array(Evaluation *eval, ItemKind kind, const Array *array);
tj_dtype number_dtype(ItemKind kind);
/* A number as a scalar of its kind's dtype, or a tensor as it is. */
tj_tensor *to_tensor(Evaluation *eval, Item item);
Item number_convert(Evaluation *eval, Item item, ItemKind kind);
Item item_truth(Evaluation *eval, Item item);
Item bool_negate(Evaluation *eval, Item condition);
/* A bool, which is constant if the sizes, or the facts of the enclosing branches and loops, decide it. */
Item size_compare(Evaluation *eval, Dim left, Relation relation, Dim right);
Dim size_extreme(Evaluation *eval, Dim a, Dim b, bool greatest);
/* Fails as an exception with this message, now or when the graph runs, unless the condition holds. */
bool eval_require(Evaluation *eval, Item condition, const char *message);

/* The item as the caller needs it, or an error. A size, a condition or an argument that has to be known now
 * is taken from the example inputs, and guarded. */
tj_tensor *as_tensor(Evaluation *eval, Item item);
Dim as_dim(Evaluation *eval, Item item);
int64_t as_int(Evaluation *eval, Item item);
double as_real(Evaluation *eval, Item item);
bool as_bool(Evaluation *eval, Item item);
const char *as_string(Evaluation *eval, Item item);
/* The value of an Optional, which the run checks. */
Item as_present(Evaluation *eval, Item item);

/* ---- folding.c */

/* The elements of a recorded value if it is a constant, or small and made of constants. Otherwise NULL. */
Array *folded_constant(Evaluation *eval, const Value *value);

/* ---- decisions.c */

/* The tensor is an argument, or state, that the script knows as a number. */
void note_number(Evaluation *eval, tj_tensor *tensor);
/* A guarded constant if the item follows from such numbers, and otherwise the item. */
Item number_decided(Evaluation *eval, Item item);
/* The same for a condition, a count or an index, but only with `decides_control`. */
Item control_decided(Evaluation *eval, Item item);

/* ---- enums.c */

bool is_enum_class(const ClassDef *class_def);
Item enum_of_value(Evaluation *eval, const ClassDef *class_def, Item value);
Item enum_members(Evaluation *eval, const ClassDef *class_def);
/* NO_ITEM without an error unless the name is "name" or "value". */
Item enum_attribute(Evaluation *eval, Item member, const char *name);
Item enums_equal(Evaluation *eval, Item member, Item other);

/* ---- names.c */

Item lookup_global(Evaluation *eval, const Unit *unit, const char *name);
/* What a dotted path such as "torch.nn.Linear" stands for. */
Item resolve_path(Evaluation *eval, const char *path);
/* NO_ITEM without an error if there is none. */
Item try_attribute(Evaluation *eval, Item owner, const char *name);
Item get_attribute(Evaluation *eval, Item owner, const char *name);
bool set_attribute(Evaluation *eval, Item owner, const char *name, Item value);
/* Whether the class, or a base of it, has this name. */
bool class_derives(Evaluation *eval, const ClassDef *class_def, const char *name);
const FunctionDef *find_method(Evaluation *eval, const ClassDef *class_def, const char *name);

/* ---- types.c: annotations */

typedef struct Annotation {
    const Unit *unit;
    const Expr *expr;
    const char *name;          /* "List" for `List[int]` and `list[int]` alike; "" if there is none */
    Exprs arguments;           /* in the brackets, or around `|` */
    const ClassDef *class_def; /* if it names one */
} Annotation;

/* Sees through aliases. `expr` may be NULL. */
Annotation annotation_read(Evaluation *eval, const Unit *unit, const Expr *expr);
bool item_fits(Evaluation *eval, Item item, const Unit *unit, const Expr *type);
/* `what` is the subject of the message. */
bool check_type(Evaluation *eval, Item item, const Unit *unit, const Expr *type, const char *what);
Label annotation_label(const Expr *type);

/* ---- expressions.c, statements.c */

Item evaluate(Evaluation *eval, const Expr *expr);
/* Outside any function. */
Item evaluate_in_unit(Evaluation *eval, const Unit *unit, const Expr *expr);
void execute(Evaluation *eval, Stmts statements);
void assign(Evaluation *eval, const Expr *target, Item value);

/* ---- calls.c */

Item call_item(Evaluation *eval, Item callee, Arguments arguments);
Item call_function(Evaluation *eval, const FunctionDef *function, Arguments arguments);
Item call_method(Evaluation *eval, Item self, const char *name, Arguments arguments);
/* The first of the functions that takes these arguments. */
Item call_overloaded(Evaluation *eval, const FunctionDef *const *functions, int count, Arguments arguments);
Arguments with_first_argument(Evaluation *eval, Item first, Arguments arguments);
/* Without calling its __init__. */
Item object_new(Evaluation *eval, const ClassDef *class_def);

/* ---- sequences.c: whatever can be iterated over or indexed */

Item sequence_length(Evaluation *eval, Item sequence);
/* The element at a place from zero that is known to exist. */
Item sequence_element(Evaluation *eval, Item sequence, Item place);
/* All of them. A length that is a size is fixed to the example's. */
Items sequence_elements(Evaluation *eval, Item sequence);
Item get_subscript(Evaluation *eval, Item base, Item index);
bool set_subscript(Evaluation *eval, Item base, Item index, Item value);

/* ---- boundary.c: between a script's values and the caller's flat tuples of tensors */

typedef VEC(tj_tensor *) Tensors;

/* Appends the tensors and numbers in the item, in order. They take the names of a dict's keys. */
void flatten_item(Evaluation *eval, Item item, const char *name, Tensors *tensors);
/* A tensor, or a tuple of them. */
Item items_of_tuple(Evaluation *eval, tj_tensor *tuple);

typedef struct Feed {
    int count;
    const char *const *names; /* NULL if no input has one */
    /* Gives input `index`, which the script knows by this name. */
    tj_tensor *(*take)(void *user, int index, const char *name);
    void *user;
} Feed;

/* Shapes the inputs as the parameters' annotations ask, from parameter `first` on. */
Arguments feed_arguments(Evaluation *eval, const FunctionDef *function, int first, const Feed *feed);
