/* Branches and loops that only the run decides.
 *
 * The tracer follows writes to tensors. Everything else that can change, which is variables, lists, dicts and
 * attributes, is followed here: a journal notes each collection that a branch or an iteration changes, and
 * undoes that afterwards. The changes are then merged into the results of an `if`, or carried by a `loop`. */
#pragma once

#include "script/eval/evaluation.h"
#include "tracer/core/strides.h"
#include "tracer/record/recording.h"

/* ---- journal.c */

typedef struct Change {
    Collection *collection;
    Contents before, after;
} Change;

typedef struct Journal {
    int number;
    VEC(Change) changes;
    Map noted;
    struct Journal *outer;
    const Fact *outer_facts;
} Journal;

void journal_open(Evaluation *eval, Journal *journal);
/* Restores the collections and the facts. Works after an error too. */
void journal_close(Evaluation *eval, Journal *journal);
/* What the collection held when the closed journal ended. */
Contents journal_contents(const Journal *journal, const Collection *collection);
/* Adds a fact, until the journal closes, if the condition is one. */
void journal_assume(Evaluation *eval, Item condition);

/* ---- aliases.c */

/* What comes out of an `if` or a `loop` is a new value, where PyTorch would have one of the old ones. That
 * shows only if one of them is changed and the other is then read, which these make an error. */
void may_alias(Evaluation *eval, Item merged, Item source);
/* The same, for a value that has taken in the writes which made `source` uncertain. */
void link_aliases(Evaluation *eval, Item merged, Item source);
/* The same, for an op that copies here and may not in PyTorch. */
void may_share_memory(Evaluation *eval, tj_tensor *copy, tj_tensor *source, const char *op, Verdict shares);
/* Whether control flow has made a value that may be this very tensor. */
bool is_held_elsewhere(const Evaluation *eval, tj_tensor *tensor);
/* Whether it may be in the memory of an older root that passes the test. */
bool may_come_from(Evaluation *eval, tj_tensor *tensor, bool (*test)(const void *user, const tj_tensor *root),
                   const void *user);
void note_write(Evaluation *eval, Item written);
bool is_stale(const Evaluation *eval, Item item);
/* Fails if it is stale, unless guards on symbolic extents can rule that out. `subject` is for the message. */
bool check_unchanged(Evaluation *eval, Item item, const char *subject);
bool check_fresh(Evaluation *eval, Item item);

/* ---- stored.c */

void note_input(Evaluation *eval, tj_tensor *tensor, const char *name);
/* `storage` tells which tensors PyTorch has in the same memory. `name` is NULL unless an attribute has it. */
void note_stored(Evaluation *eval, tj_tensor *tensor, const char *name, const void *storage,
                 const Layout *layout);
/* A tensor inside an attribute, which is no weight until a call changes that. */
void note_first_elements(Evaluation *eval, tj_tensor *tensor, Array *elements);
/* NULL for any other tensor. */
Array *first_elements(const Evaluation *eval, const tj_tensor *tensor);
/* What an earlier call has left in an attribute. */
void note_state(Evaluation *eval, tj_tensor *tensor, const char *name);
/* An earlier call has left it in the memory of another attribute. */
void note_shared(Evaluation *eval, tj_tensor *tensor);
/* An earlier call has left a view in it whose elements overlap. */
void note_repeating(Evaluation *eval, tj_tensor *tensor);
bool is_stored_repeating(const Evaluation *eval, const tj_tensor *tensor);
/* What it has without marks; NULL for a tensor that is not stored. */
const Layout *stored_layout(const Evaluation *eval, const tj_tensor *tensor);
bool is_stored(const Evaluation *eval, const tj_tensor *tensor);
bool is_stored_shared(const Evaluation *eval, const tj_tensor *tensor);
bool is_stored_written(const Evaluation *eval, const tj_tensor *tensor);
void note_constant(Evaluation *eval, tj_tensor *tensor);
bool is_archive_constant(const Evaluation *eval, const tj_tensor *tensor);
void check_stored_write(Evaluation *eval, tj_tensor *target);
/* `old` is NULL if no tensor was in that place. */
void check_stored_assignment(Evaluation *eval, tj_tensor *old, tj_tensor *next, const char *name);
/* At the end of a call, after which the caller may read any of them. */
void check_stored_unchanged(Evaluation *eval);

/* ---- branches.c */

typedef struct Arm {
    Item (*run)(Evaluation *eval, const void *subject); /* NULL to do nothing */
    const void *subject;
} Arm;

/* Arms, from expressions.c: whether an Expr is true, and an Item as it is. */
Item run_truth(Evaluation *eval, const void *expr);
Item give_item(Evaluation *eval, const void *item);

/* Runs the arm that the bool chooses, or records both, and gives what they give. Variables that are not read
 * from offset `live_from` on are dropped. */
Item branch(Evaluation *eval, Item condition, Arm then_arm, Arm else_arm, int live_from);
/* Runs the arm where no continue, break or return has come first. */
void unless_skipping(Evaluation *eval, Arm arm, int live_from);
/* If the error is an exception, clears it and returns its message. */
const char *catch_exception(Evaluation *eval);
/* Whether all its symbols are bound in the current block, or around it. */
bool is_in_scope(Evaluation *eval, Dim dim);
/* The zeros that stand for a value which no run will read. */
tj_tensor *stand_in(Evaluation *eval, const Type *type);
/* False for a tensor that may not be. What control flow makes of such a one has unknown strides. */
bool is_row_major(Evaluation *eval, Item item);
/* Of a number or a tensor. */
Type item_type(Item item);
/* Whether the two can be one value of a graph. */
bool leaves_agree(Item a, Item b);
/* The ITEM_LOST for a variable that is `a` on one path and `b` on another. */
Item lost_item(Evaluation *eval, Item a, Item b);
bool same_keys(Contents a, Contents b);
bool same_structure(Item a, Item b);
/* Any value, or None, as an ITEM_MAYBE. */
Item as_maybe(Evaluation *eval, Item item);

/* ---- rows.c: lists whose length only the run decides */

typedef struct Rows {
    ItemKind kind;      /* of the elements */
    tj_tensor *values;  /* the elements along a first axis */
    tj_tensor *present; /* NULL, or a bool for each row: whether it is in the list */
    /* Inside the loop that is appending them, `values` is NULL unless the loop has found that they are read.
     */
    struct Carried *growing;
    Item last; /* there: what the last iteration left at the end of the list, if that is carried */
} Rows;

bool has_rows(Evaluation *eval, Items items);
Item rows_item(Evaluation *eval, Rows rows);
/* The elements from `first` on, which must have one kind and shape. Without any, `values` is NULL. */
Rows rows_pack(Evaluation *eval, Items items, int first);
/* Those that are present. */
tj_tensor *rows_values(Evaluation *eval, const Rows *rows);
/* Of the same values, with none along the first axis. */
Type type_of_no_rows(const tj_tensor *values);
/* All true if the rows have no such mask. */
tj_tensor *rows_present(Evaluation *eval, const Rows *rows);
Item rows_length(Evaluation *eval, Items items);
Item rows_element(Evaluation *eval, Items items, Item place);
/* NO_ITEM without an error unless the last element is at hand. */
Item rows_last(Evaluation *eval, Items items);

/* ---- carried.c: what a loop changes */

typedef enum Growth {
    GROWTH_NONE,      /* a plain number or tensor */
    GROWTH_STACKED,   /* a list's new elements, which the body only appends: the loop stacks them */
    GROWTH_WITH_LAST, /* the same, and the body reads the last one, which is carried too */
    GROWTH_CARRIED,   /* the body does more, so they are one tensor that grows */
} Growth;

/* Asks the loop to plan again with at least this much. Always fails. */
Item carried_demand(Evaluation *eval, struct Carried *carried, Growth growth);

/* One iteration, with its number. Gives the bool that says whether to go on. */
typedef Item (*IterationCode)(Evaluation *eval, const Stmt *loop, const void *subject, Value *number);

/* Records a `loop` of the iterations, and leaves the variables and collections as it leaves them. */
bool record_iterations(Evaluation *eval, const Stmt *loop, Item most_iterations, Item go, IterationCode code,
                       const void *subject);

/* ---- loops.c */

void execute_for(Evaluation *eval, const Stmt *loop);
void execute_while(Evaluation *eval, const Stmt *loop);
