/* A branch that only the run decides. Both arms are recorded, and whatever they leave different, in
 * variables, lists or their own result, becomes a result of the `if`. An arm that raises an exception becomes
 * a guard. */
#include "ir/control.h"
#include "script/eval/control.h"
#include "support/integers.h"

#include <tracejit/ops.h>

typedef struct Side {
    Region *region;
    Journal journal;
    Item result;
} Side;

/* One result of the `if`. Either value may be ITEM_UNDEFINED. */
typedef struct Output {
    Item values[2];
    VEC(tj_tensor **) users;
} Output;

typedef struct Merge {
    Evaluation *eval;
    Item condition;
    Side sides[2];
    VEC(Output *) outputs;
    Map outputs_by_pair, collections_by_pair;
} Merge;

const char *catch_exception(Evaluation *eval) {
    if (!eval->raised) return NULL;
    tj_error error = eval_env(eval)->error;
    eval->raised = false;
    env_clear(eval_env(eval));
    return arena_string(&eval->arena, error.message);
}

Type item_type(Item item) {
    return item.kind == ITEM_TENSOR ? *tensor_type(item.tensor) : type_scalar(number_dtype(item.kind));
}

bool is_in_scope(Evaluation *eval, Dim dim) {
    return !dim_is_local(dim, &(Block){.outer = tracer_builder(eval->context)->block});
}

tj_tensor *stand_in(Evaluation *eval, const Type *type) {
    if (!eval_ok(eval)) return NULL;
    Type usable = *type;
    for (int axis = 0; axis < usable.rank; axis++)
        if (!is_in_scope(eval, usable.dims[axis])) usable.dims[axis] = dim_const(0);
    return tensor_from_value(eval->context,
                             build_full(tracer_builder(eval->context), usable.dtype, type_dims(&usable), 0));
}

bool is_row_major(Evaluation *eval, Item item) {
    if (item.kind != ITEM_TENSOR || tensor_is_plain(item.tensor)) return true;
    Layout layout = tensor_layout(&eval->arena, item.tensor);
    return layout_is_dense(&eval->arena, &layout, NULL).truth == TRUTH_ALWAYS;
}

bool leaves_agree(Item a, Item b) {
    if (!is_leaf(a) || a.kind != b.kind) return false;
    Type first = item_type(a), second = item_type(b);
    return first.dtype == second.dtype && first.rank == second.rank;
}

bool same_keys(Contents a, Contents b) {
    for (int i = 0; i < a.keys.count && i < b.keys.count; i++)
        if (!items_identical(a.keys.at[i], b.keys.at[i])) return false;
    return a.keys.count == b.keys.count;
}

bool same_structure(Item a, Item b) {
    if (a.kind != b.kind || !has_collection(a) || items_of(a).count != items_of(b).count) return false;
    const Collection *x = a.collection, *y = b.collection;
    return same_keys(x->contents, y->contents) && x->class_def == y->class_def && !x->module && !y->module;
}

Item lost_item(Evaluation *eval, Item a, Item b) {
    if (a.kind == ITEM_LOST || b.kind == ITEM_LOST) return a.kind == ITEM_LOST ? a : b;
    Text why = {.env = eval_env(eval)};
    if (!a.kind || !b.kind) {
        text_put(&why, "has a value on only some paths");
    } else {
        for (int i = 0; i < 2; i++) {
            Item item = i ? b : a;
            text_put(&why, i ? " on one path and " : "is ");
            if (is_number(item))
                text_put(&why, item_type_name(item));
            else
                item_print(&why, item, true);
        }
        text_put(&why, " on another");
    }
    text_format(&why, " through the branch or loop of line %d, which only the run decides", eval->place.line);
    return text_item(ITEM_LOST, eval_finish_string(eval, &why).text);
}

static Item lose_in_merge(Merge *merge, Item a, Item b) {
    Evaluation *eval = merge->eval;
    bool is_new = is_leaf(a) && is_leaf(b);
    if (is_new && !merge->condition.tensor && !eval->frame.unit->source->built_in) {
        eval->lossy_branch = (Split){eval->running.statement, *merge->condition.comparison};
        eval->around_lossy_branch = eval->running.outer;
    }
    return lost_item(eval, a, b);
}

/* ---- Merging. Each function fills in *merged, whose tensors are set once the `if` exists. */

static void merge_items(Merge *merge, Item *merged, Item a, Item b);

static void add_output(Merge *merge, tj_tensor **user, Item a, Item b) {
    Arena *arena = &merge->eval->arena;
    const void *pair[] = {a.tensor, b.tensor};
    bool shareable = (a.tensor || a.kind == ITEM_UNDEFINED) && (b.tensor || b.kind == ITEM_UNDEFINED);
    Output *output = shareable ? map_get(&merge->outputs_by_pair, pair, sizeof pair) : NULL;
    if (!output) {
        output = ARENA_KEEP(arena, (Output){{a, b}});
        if (!output || !VEC_PUSH(arena, &merge->outputs, output)) return;
        if (shareable) map_put(arena, &merge->outputs_by_pair, pair, sizeof pair, output);
    }
    VEC_PUSH(arena, &output->users, user);
}

static void merge_leaves(Merge *merge, Item *merged, Item a, Item b) {
    Item some = a.kind == ITEM_UNDEFINED ? b : a;
    bool one_sided = a.kind == ITEM_UNDEFINED || b.kind == ITEM_UNDEFINED;
    if (one_sided && (is_constant(some) ||
                      (some.kind == ITEM_INT && !some.tensor && is_in_scope(merge->eval, some.dim)))) {
        *merged = some;
    } else if (a.kind == ITEM_BOOL && is_constant(a) && is_constant(b)) {
        *merged = a.truth ? merge->condition : bool_negate(merge->eval, merge->condition);
    } else {
        *merged = (Item){some.kind};
        add_output(merge, &merged->tensor, a, b);
    }
}

/* `rows`, followed by as many absent ones as it takes to have `count`. */
static Rows pad_rows(Evaluation *eval, Rows rows, const Rows *like, int64_t count) {
    Type type = *tensor_type(like->values);
    int64_t own = rows.values ? tensor_type(rows.values)->dims[0].constant : 0;
    if (rows.values) rows.present = rows_present(eval, &rows);
    if (own == count) return rows;
    type.dims[0] = dim_const(count - own);
    Rows absent = {like->kind, stand_in(eval, &type), stand_in(eval, &(Type){TJ_BOOL, 1, {type.dims[0]}})};
    return rows.values ? rows_pack(eval, ITEMS(rows_item(eval, rows), rows_item(eval, absent)), 0) : absent;
}

static Rows compact_rows(Evaluation *eval, Rows rows, const Rows *like) {
    Type none = type_of_no_rows(like->values);
    return (Rows){like->kind, rows.values ? rows_values(eval, &rows) : stand_in(eval, &none)};
}

/* The ends of two lists, from `first` on, as one stretch of rows. */
static Item merge_tails(Merge *merge, const Items tails[2], int first) {
    Evaluation *eval = merge->eval;
    Rows rows[2];
    int64_t longest = 0;
    bool counted = true;
    for (int i = 0; i < 2; i++) {
        region_resume(merge->sides[i].region);
        rows[i] = rows_pack(eval, tails[i], first);
        region_suspend(merge->sides[i].region);
        Dim count = rows[i].values ? tensor_type(rows[i].values)->dims[0] : dim_const(0);
        counted &= dim_is_const(count);
        longest = max_int(longest, count.constant);
    }
    Rows like = rows[0].values ? rows[0] : rows[1];
    for (int i = 0; i < 2 && eval_ok(eval); i++) {
        region_resume(merge->sides[i].region);
        rows[i] = counted && longest ? pad_rows(eval, rows[i], rows[i].values ? &rows[i] : &like, longest)
                                     : compact_rows(eval, rows[i], &like);
        region_suspend(merge->sides[i].region);
    }
    Item a = tensor_item(rows[0].values), b = tensor_item(rows[1].values),
         merged = rows_item(eval, (Rows){like.kind});
    if (eval_ok(eval) && !leaves_agree(a, b))
        return eval_refuse(eval, "what is added to a list %s", lost_item(eval, a, b).text);
    if (!eval_ok(eval)) return NO_ITEM;
    add_output(merge, &((Rows *)merged.rows)->values, a, b);
    if (rows[0].present)
        add_output(merge, &((Rows *)merged.rows)->present, tensor_item(rows[0].present),
                   tensor_item(rows[1].present));
    return merged;
}

static void merge_lists(Merge *merge, Items *merged, Items a, Items b) {
    Evaluation *eval = merge->eval;
    int common = 0, shorter = (int)min_int(a.count, b.count);
    while (common < shorter && (items_identical(a.at[common], b.at[common]) ||
                                (a.at[common].kind != ITEM_ROWS && b.at[common].kind != ITEM_ROWS)))
        common++;
    *merged = (Items){0};
    if (!VEC_RESERVE(&eval->arena, merged, common + 1)) return;
    for (; merged->count < common; merged->count++)
        merge_items(merge, &merged->at[merged->count], a.at[merged->count], b.at[merged->count]);
    if (common < a.count || common < b.count)
        items_add(eval, merged, merge_tails(merge, (Items[]){a, b}, common));
}

/* The item as it was at the end of one arm. */
static Item as_left_by(Merge *merge, int side, Item item) {
    Item copy = has_collection(item) ? collection_copy(merge->eval, item) : item;
    if (has_collection(copy))
        copy.collection->contents = journal_contents(&merge->sides[side].journal, item.collection);
    return copy;
}

static Item part_of(Item item, int index) {
    return item.kind == ITEM_UNDEFINED ? item : items_of(item).at[index];
}

static void merge_collections(Merge *merge, Item *merged, Item first, Item second) {
    Evaluation *eval = merge->eval;
    const void *pair[] = {has_collection(first) ? first.collection : NULL,
                          has_collection(second) ? second.collection : NULL};
    const Item *earlier = map_get(&merge->collections_by_pair, pair, sizeof pair);
    if (earlier) {
        *merged = *earlier;
        return;
    }
    Item a = as_left_by(merge, 0, first), b = as_left_by(merge, 1, second);
    bool lists = a.kind == ITEM_LIST && b.kind == ITEM_LIST;
    if (!eval_ok(eval) || (pair[0] && pair[1] && !lists && !same_structure(a, b))) {
        *merged = lost_item(eval, a, b);
        return;
    }
    *merged = collection_copy(eval, pair[0] ? a : b);
    if (!merged->kind || !map_put(&eval->arena, &merge->collections_by_pair, pair, sizeof pair, merged))
        return;
    may_alias(eval, *merged, first);
    may_alias(eval, *merged, second);
    Items *items = &merged->collection->contents.items;
    if (lists) merge_lists(merge, items, items_of(a), items_of(b));
    for (int i = 0; !lists && i < items->count; i++)
        merge_items(merge, &items->at[i], part_of(a, i), part_of(b, i));
}

Item as_maybe(Evaluation *eval, Item item) {
    if (item.kind == ITEM_MAYBE) return item;
    bool present = item.kind != ITEM_NONE;
    return collection_item(eval, ITEM_MAYBE,
                           ITEMS(bool_item(present), present ? item : (Item){ITEM_UNDEFINED}));
}

static void merge_one_sided(Merge *merge, Item *merged, Item a, Item b) {
    int side = a.kind == ITEM_UNDEFINED;
    Item some = side ? b : a;
    if (is_leaf(some)) {
        merge_leaves(merge, merged, a, b);
    } else if (some.kind == ITEM_ROWS) {
        Items tails[2] = {{0}};
        tails[side] = (Items){&some, 1};
        *merged = merge_tails(merge, tails, 0);
    } else if (has_collection(some) && some.collection->born >= merge->sides[0].journal.number) {
        merge_collections(merge, merged, a, b);
    } else {
        *merged = some;
    }
}

static void merge_items(Merge *merge, Item *merged, Item a, Item b) {
    Evaluation *eval = merge->eval;
    *merged = NO_ITEM;
    DESCEND_OR_RETURN(eval_descend(eval), );
    bool optional =
        a.kind == ITEM_NONE || b.kind == ITEM_NONE || a.kind == ITEM_MAYBE || b.kind == ITEM_MAYBE;
    if (items_identical(a, b))
        *merged = a;
    else if (a.kind == ITEM_UNDEFINED || b.kind == ITEM_UNDEFINED)
        merge_one_sided(merge, merged, a, b);
    else if (!a.kind || !b.kind || a.kind == ITEM_LOST || b.kind == ITEM_LOST)
        *merged = lost_item(eval, a, b);
    else if (optional)
        merge_collections(merge, merged, as_maybe(eval, a), as_maybe(eval, b));
    else if (leaves_agree(a, b))
        merge_leaves(merge, merged, a, b);
    else if (has_collection(a) && has_collection(b))
        merge_collections(merge, merged, a, b);
    else
        *merged = lose_in_merge(merge, a, b);
}

static void merge_frame(Merge *merge, Collection *frame, const Items sides[2], int live_from) {
    Contents *contents = collection_edit(merge->eval, frame);
    int locals = frame->function->locals.count;
    Item *merged = contents ? ARENA_NEW(&merge->eval->arena, Item, contents->items.count) : NULL;
    for (int slot = 0; merged && slot < contents->items.count; slot++) {
        Item before = contents->items.at[slot], values[2] = {sides[0].at[slot], sides[1].at[slot]};
        /* An arm that has left does not need what comes next to be defined. */
        for (int i = 0; i < 2 && slot < locals; i++)
            if (is_known(sides[i].at[locals + SLOT_RETURNED], true) ||
                (!values[i].kind && is_known(sides[i].at[locals + SLOT_SKIPPING], true)))
                values[i] = items_identical(values[!i], before) ? before : (Item){ITEM_UNDEFINED};
        if (slot < locals && frame->function->locals.at[slot].last_read < live_from)
            merged[slot] = before;
        else
            merge_items(merge, &merged[slot], values[0], values[1]);
    }
    if (merged) contents->items.at = merged;
}

static void merge_change(Merge *merge, Collection *collection, int live_from) {
    Evaluation *eval = merge->eval;
    Contents sides[2] = {journal_contents(&merge->sides[0].journal, collection),
                         journal_contents(&merge->sides[1].journal, collection)};
    Items items[2] = {sides[0].items, sides[1].items};
    if (collection->function) {
        merge_frame(merge, collection, items, live_from);
        return;
    }
    if (!same_keys(sides[0], sides[1]))
        eval_refuse(eval, "the keys of a dict, or the attributes of an object, must not depend on a branch "
                          "that only the run decides");
    Contents merged = {.keys = {sides[0].keys.at, sides[0].keys.count, sides[0].keys.count}};
    merge_lists(merge, &merged.items, items[0], items[1]);
    Contents *contents = collection_edit(eval, collection);
    if (contents) *contents = merged;
}

static Values side_values(Merge *merge, int side) {
    Evaluation *eval = merge->eval;
    Value **values = ARENA_NEW(&eval->arena, Value *, merge->outputs.count);
    region_resume(merge->sides[side].region);
    for (int i = 0; i < merge->outputs.count && eval_ok(eval); i++) {
        const Item *pair = merge->outputs.at[i]->values;
        tj_tensor *tensor = pair[side].tensor;
        if (pair[side].kind == ITEM_UNDEFINED) {
            Type type = item_type(pair[!side]);
            tensor = stand_in(eval, &type);
        }
        values[i] = tensor_value(eval->context, tensor ? tensor : to_tensor(eval, pair[side]));
    }
    region_suspend(merge->sides[side].region);
    return (Values){values, merge->outputs.count};
}

static void record_merge(Merge *merge) {
    Evaluation *eval = merge->eval;
    Values then_values = side_values(merge, 0), else_values = side_values(merge, 1);
    Value **results = ARENA_NEW(&eval->arena, Value *, merge->outputs.count);
    eval_set_origin(eval);
    Value *condition = tensor_value(eval->context, to_tensor(eval, merge->condition));
    if (!eval_ok(eval) || !record_if(eval->context, condition, merge->sides[0].region, then_values,
                                     merge->sides[1].region, else_values, results))
        return;
    for (int i = 0; i < merge->outputs.count; i++) {
        const Output *output = merge->outputs.at[i];
        tj_tensor *tensor = tensor_from_value(eval->context, results[i]);
        if (!is_row_major(eval, output->values[0]) || !is_row_major(eval, output->values[1]))
            tensor_forget_layout(tensor);
        may_alias(eval, tensor_item(tensor), output->values[0]);
        may_alias(eval, tensor_item(tensor), output->values[1]);
        for (int user = 0; user < output->users.count; user++)
            *output->users.at[user] = tensor;
    }
}

static Item merge_sides(Merge *merge, int live_from) {
    Item *result = ARENA_NEW(&merge->eval->arena, Item, 1);
    if (!result) return NO_ITEM;
    merge_items(merge, result, merge->sides[0].result, merge->sides[1].result);
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < merge->sides[side].journal.changes.count && eval_ok(merge->eval); i++) {
            Collection *collection = merge->sides[side].journal.changes.at[i].collection;
            if (!side || !map_get_pointer(&merge->sides[0].journal.noted, collection))
                merge_change(merge, collection, live_from);
        }
    record_merge(merge);
    return eval_ok(merge->eval) ? *result : NO_ITEM;
}

/* ---- Running the arms */

static Item run_arm(Evaluation *eval, Arm arm) {
    return !eval_ok(eval) ? NO_ITEM : arm.run ? arm.run(eval, arm.subject) : NONE_ITEM;
}

static void record_side(Evaluation *eval, Side *side, Item condition, Arm arm) {
    bool no_grad = eval->no_grad;
    side->region = region_open(eval->context);
    journal_open(eval, &side->journal);
    journal_assume(eval, condition);
    side->result = run_arm(eval, arm);
    journal_close(eval, &side->journal);
    region_suspend(side->region);
    eval->no_grad = no_grad;
}

static Item record_branch(Evaluation *eval, Item condition, const Arm arms[2], int live_from) {
    Merge merge = {eval, condition};
    Item conditions[2] = {condition, bool_negate(eval, condition)};
    Place place = eval->place;
    tj_module *module = eval->module;
    for (int i = 0; i < 2 && eval_ok(eval); i++) {
        record_side(eval, &merge.sides[i], conditions[i], arms[i]);
        const char *message = catch_exception(eval);
        if (!message) continue;
        eval_require(eval, conditions[!i], message);
        journal_assume(eval, conditions[!i]);
        eval->module = module;
        return run_arm(eval, arms[!i]);
    }
    eval_move_to(eval, place);
    return eval_ok(eval) ? merge_sides(&merge, live_from) : NO_ITEM;
}

Item branch(Evaluation *eval, Item condition, Arm then_arm, Arm else_arm, int live_from) {
    condition = control_decided(eval, condition);
    const Comparison *c = eval_ok(eval) ? condition.comparison : NULL;
    if (c) condition = size_compare(eval, c->left, c->relation, c->right);
    if (!eval_ok(eval) || is_constant(condition)) return run_arm(eval, condition.truth ? then_arm : else_arm);
    return record_branch(eval, condition, (Arm[]){then_arm, else_arm}, live_from);
}

/* Inside each arm, the flags that the branch tested are known. */
static Item note_skipping(Evaluation *eval, const void *subject) {
    (void)subject;
    if (items_identical(frame_flag(eval, SLOT_RETURNED), frame_flag(eval, SLOT_SKIPPING)))
        frame_set_flag(eval, SLOT_RETURNED, bool_item(true));
    frame_set_flag(eval, SLOT_SKIPPING, bool_item(true));
    return NONE_ITEM;
}

static Item run_unskipped(Evaluation *eval, const void *arm) {
    frame_clear_flags(eval);
    return run_arm(eval, *(const Arm *)arm);
}

void unless_skipping(Evaluation *eval, Arm arm, int live_from) {
    branch(eval, frame_flag(eval, SLOT_SKIPPING), (Arm){note_skipping}, (Arm){run_unskipped, &arm},
           live_from);
}
