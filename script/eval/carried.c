/* Finds what a recorded loop carries. The first plan says that nothing changes. The body is recorded, each
 * place where it left something other than the plan said is widened, and it is recorded again, until the plan
 * holds. A plan is an ordinary value with ITEM_CARRIED in the places that change. */
#include "ir/control.h"
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "tracer/core/views.h"

#include <tracejit/ops.h>

enum { MAX_PLANS = 100 };

typedef struct Carried {
    struct Plan *plan;
    Growth growth;
    ItemKind kind; /* of the value, or of a list's elements */
    Type type;     /* for a stand-in */
    Items initial; /* one value, perhaps undefined, or the elements that the rows start with */
    Items sources; /* the tensors that it may be: the initial ones, then those that iterations have left */
    bool dropped;
    bool is_strided; /* one of the sources may not be row-major */
    /* The rest holds for one recording of the body, and then for the loop's results. */
    tj_tensor *current;
    Value *next;
    Item rows, last; /* what stands in the list; with GROWTH_WITH_LAST, the plan of its last element */
    int stacked, stacked_mask; /* places among the stacked values; -1 for none */
} Carried;

/* What an older collection holds at the start of each iteration. */
typedef struct Planned {
    Collection *collection;
    Items items;
} Planned;

typedef struct Plan {
    Evaluation *eval;
    const Stmt *loop;
    IterationCode code;
    const void *subject;
    VEC(Planned) collections;
    VEC(Carried *) carried;
    int born;              /* collections from this number on were made in the loop */
    uint64_t first_serial; /* likewise for tensors */
    bool widened;
    const char *raise; /* if the first iteration always raises this */
    Iteration *iteration;
} Plan;

Item carried_demand(Evaluation *eval, Carried *carried, Growth growth) {
    if (!eval_ok(eval)) return NO_ITEM;
    carried->growth = growth;
    eval->restarted_loop = carried->plan;
    return eval_fail(eval, "the loop must be planned again");
}

static bool is_carried_value(const Carried *carried) {
    return !carried->dropped && (carried->growth == GROWTH_NONE || carried->growth == GROWTH_CARRIED);
}

static void add_source(Evaluation *eval, Carried *carried, Item source) {
    if (source.kind == ITEM_ROWS) source = tensor_item(source.rows->values);
    items_add(eval, &carried->sources, source);
    if (carried->is_strided || is_row_major(eval, source)) return;
    carried->is_strided = true;
    carried->plan->widened = true;
}

static void add_sources(Evaluation *eval, Item planned, Items items, int first) {
    for (int i = first; planned.kind == ITEM_CARRIED && i < items.count; i++)
        add_source(eval, planned.carried, items.at[i]);
}

static Item add_carried(Plan *plan, Growth growth, ItemKind kind, Type type, Items initial) {
    Evaluation *eval = plan->eval;
    Items kept = items_of(collection_item(eval, ITEM_TUPLE, initial));
    Carried carried = {plan, growth, kind, type, kept};
    for (int i = 0; i < kept.count && check_fresh(eval, kept.at[i]); i++)
        add_source(eval, &carried, kept.at[i]);
    Carried *added = ARENA_KEEP(&eval->arena, carried);
    plan->widened = true;
    return added && VEC_PUSH(&eval->arena, &plan->carried, added) ? (Item){ITEM_CARRIED, .carried = added}
                                                                  : NO_ITEM;
}

/* Collections of a plan are its own copies, which it marks by their age. */
static bool is_planned(Item item) {
    return has_collection(item) && item.collection->born < 0;
}

static Item planned_copy(Plan *plan, Item item) {
    Item copy = collection_copy(plan->eval, item);
    if (copy.kind) copy.collection->born = -1;
    plan->widened = true;
    return copy;
}

/* ---- From a plan to values */

static Item realize(Evaluation *eval, Item planned);

static Item carried_item(Evaluation *eval, Carried *carried) {
    if (carried->growth == GROWTH_NONE) return (Item){carried->kind, .tensor = carried->current};
    if (carried->rows.kind) return carried->rows;
    Rows rows = {carried->kind, carried->growth == GROWTH_CARRIED ? carried->current : NULL,
                 .growing = carried};
    if (carried->growth == GROWTH_WITH_LAST) rows.last = realize(eval, carried->last);
    return carried->rows = rows_item(eval, rows);
}

static Item realize(Evaluation *eval, Item planned) {
    if (planned.kind == ITEM_CARRIED) return carried_item(eval, planned.carried);
    if (!is_planned(planned)) return planned;
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    Item real = collection_copy(eval, planned);
    for (int i = 0; i < items_of(real).count; i++)
        items_of(real).at[i] = realize(eval, items_of(planned).at[i]);
    may_alias(eval, real, planned);
    return real;
}

static void realize_collections(Plan *plan) {
    Evaluation *eval = plan->eval;
    for (int i = 0; i < plan->collections.count; i++) {
        const Planned *planned = &plan->collections.at[i];
        Items items = {0};
        for (int j = 0; j < planned->items.count; j++)
            items_add(eval, &items, realize(eval, planned->items.at[j]));
        Contents *contents = collection_edit(eval, planned->collection);
        if (contents) contents->items = items;
    }
}

static void bind_carried(Plan *plan, Value *const *values) {
    for (int i = 0; i < plan->carried.count; i++) {
        Carried *carried = plan->carried.at[i];
        carried->rows = NO_ITEM;
        if (!is_carried_value(carried)) continue;
        carried->next = *values++;
        carried->current = tensor_from_value(plan->eval->context, carried->next);
        if (carried->is_strided) tensor_forget_layout(carried->current);
        for (int j = 0; carried->kind == ITEM_TENSOR && j < carried->sources.count; j++)
            link_aliases(plan->eval, tensor_item(carried->current), carried->sources.at[j]);
    }
}

/* ---- Fitting what an iteration leaves to the plan */

static void fit(Plan *plan, Item *planned, Item next);

/* The plan for a value that is undefined until an iteration makes one like `next`. */
static Item plan_like(Plan *plan, Item next) {
    Evaluation *eval = plan->eval;
    Item undefined = {ITEM_UNDEFINED};
    if (is_leaf(next)) return add_carried(plan, GROWTH_NONE, next.kind, item_type(next), ITEMS(undefined));
    if (next.kind == ITEM_ROWS)
        return add_carried(plan, GROWTH_CARRIED, next.rows->kind,
                           type_of_no_rows(rows_values(eval, next.rows)), (Items){0});
    plan->widened = true;
    if (!has_collection(next) || next.collection->born < plan->born) return next;
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    Item copy = planned_copy(plan, next);
    for (int i = 0; i < items_of(copy).count; i++)
        items_of(copy).at[i] = plan_like(plan, items_of(next).at[i]);
    return copy;
}

static void lose(Plan *plan, Item *planned, Item was, Item next) {
    *planned = lost_item(plan->eval, was, next);
    plan->widened = true;
}

static void fit_value(Plan *plan, Item *planned, Item next) {
    Evaluation *eval = plan->eval;
    Carried *carried = planned->carried;
    Item current = carried_item(eval, carried);
    add_sources(eval, *planned, ITEMS(next), 0);
    if (leaves_agree(current, next))
        carried->next = tensor_value(eval->context, to_tensor(eval, next));
    else
        lose(plan, planned, current, next);
}

static void stack_rows(Plan *plan, Carried *carried, Items tail) {
    Evaluation *eval = plan->eval;
    Rows rows = rows_pack(eval, tail, 0);
    if (!rows.values) return;
    Builder *b = tracer_builder(eval->context);
    const Type *type = tensor_type(rows.values);
    for (int axis = 0; axis < type->rank; axis++) {
        if (!dim_is_local(type->dims[axis], b->block)) continue;
        if (axis)
            eval_refuse(eval,
                        "the elements that a loop appends to a list must keep their shape, but the run "
                        "decides it: %s",
                        dims_label((Dims){type->dims + 1, type->rank - 1}).text);
        carried_demand(eval, carried, GROWTH_CARRIED);
    }
    for (int i = 0; i < tail.count; i++)
        if (tail.at[i].kind == ITEM_TENSOR && region_wrote(plan->iteration->region, tail.at[i].tensor))
            eval_refuse(eval,
                        "a loop appends a tensor to a list and also changes it in place; append a clone()");
    ValueVec *stacked = &plan->iteration->stacked;
    carried->stacked = stacked->count;
    VEC_PUSH(builder_arena(b), stacked, tensor_value(eval->context, rows.values));
    if (!rows.present) return;
    carried->stacked_mask = stacked->count;
    VEC_PUSH(builder_arena(b), stacked, tensor_value(eval->context, rows.present));
}

/* `next` is the list from the place of the rows on. */
static void fit_rows(Plan *plan, Carried *carried, Items next) {
    Evaluation *eval = plan->eval;
    if (carried->growth == GROWTH_CARRIED) {
        Rows rows = rows_pack(eval, next, 0);
        Type none = type_of_no_rows(carried->current);
        carried->next =
            tensor_value(eval->context, rows.values ? rows_values(eval, &rows) : stand_in(eval, &none));
        return;
    }
    Items tail = {next.count ? next.at + 1 : NULL, next.count - 1};
    bool appended = next.count && items_identical(next.at[0], carried->rows);
    if (!appended || (carried->growth == GROWTH_WITH_LAST &&
                      has_rows(eval, (Items){&next.at[next.count - 1], tail.count > 0})))
        carried_demand(eval, carried, GROWTH_CARRIED);
    if (!eval_ok(eval)) return;
    if (carried->growth == GROWTH_WITH_LAST && tail.count) fit(plan, &carried->last, tail.at[tail.count - 1]);
    stack_rows(plan, carried, tail);
}

static void drop(Item planned) {
    if (planned.kind == ITEM_CARRIED) planned.carried->dropped = true;
}

/* The values that a list's plan starts with, from before the loop. */
static Items initial_elements(Plan *plan, Items planned) {
    Items elements = {0};
    for (int i = 0; i < planned.count; i++) {
        Items initial =
            planned.at[i].kind == ITEM_CARRIED ? planned.at[i].carried->initial : (Items){&planned.at[i], 1};
        for (int j = 0; j < initial.count; j++)
            items_add(plan->eval, &elements, initial.at[j]);
        drop(planned.at[i]);
    }
    return elements;
}

static Item plan_rows(Plan *plan, Growth growth, Items initial, Items next, int first) {
    Rows rows = rows_pack(plan->eval, next, first);
    if (!rows.values && initial.count) rows = rows_pack(plan->eval, initial, 0);
    Item planned = add_carried(plan, growth, rows.kind, type_of_no_rows(rows.values), initial);
    add_sources(plan->eval, planned, next, first);
    return planned;
}

static void fit_list(Plan *plan, Items *planned, Items next) {
    Evaluation *eval = plan->eval;
    Item end = planned->count ? planned->at[planned->count - 1] : NO_ITEM;
    Carried *growing = end.kind == ITEM_CARRIED && end.carried->growth ? end.carried : NULL;
    int fixed = planned->count - (growing != NULL);
    bool keeps_start = next.count >= fixed;
    for (int i = 0; keeps_start && i < fixed; i++)
        keeps_start = items_identical(planned->at[i], next.at[i]) ||
                      (planned->at[i].kind != ITEM_ROWS && next.at[i].kind != ITEM_ROWS);
    if (!keeps_start) {
        Item whole = plan_rows(plan, GROWTH_CARRIED, initial_elements(plan, *planned), next, 0);
        *planned = (Items){0};
        items_add(eval, planned, whole);
        return;
    }
    for (int i = 0; i < fixed; i++)
        fit(plan, &planned->at[i], next.at[i]);
    if (growing) {
        add_sources(eval, end, next, fixed + 1);
        fit_rows(plan, growing, (Items){next.at ? next.at + fixed : NULL, next.count - fixed});
    } else if (next.count > fixed) {
        Item rows = plan_rows(plan, GROWTH_STACKED, (Items){0}, next, fixed);
        Item last = !fixed ? NONE_ITEM : end.kind == ITEM_CARRIED ? end.carried->initial.at[0] : end;
        if (rows.kind)
            rows.carried->last = last.kind == ITEM_ROWS ? text_item(ITEM_LOST, "is not at hand") : last;
        items_add(eval, planned, rows);
    }
}

static void fit_parts(Plan *plan, Item *planned, Item next) {
    if (!is_planned(*planned)) {
        Item copy = planned_copy(plan, *planned);
        may_alias(plan->eval, copy, *planned);
        *planned = copy;
    }
    if (!eval_ok(plan->eval)) return;
    if (next.collection->born < plan->born) may_alias(plan->eval, *planned, next);
    Items *items = &planned->collection->contents.items;
    if (next.kind == ITEM_LIST) fit_list(plan, items, items_of(next));
    for (int i = 0; next.kind != ITEM_LIST && i < items->count; i++)
        fit(plan, &items->at[i], items_of(next).at[i]);
}

static void fit(Plan *plan, Item *planned, Item next) {
    Evaluation *eval = plan->eval;
    /* What the loop defines first stays unset before it, and cannot be used after it. */
    if (!planned->kind || planned->kind == ITEM_LOST || next.kind == ITEM_UNDEFINED) return;
    if (planned->kind != ITEM_CARRIED && items_identical(*planned, next)) return;
    DESCEND_OR_RETURN(eval_descend(eval), );
    bool optional = planned->kind == ITEM_NONE || planned->kind == ITEM_MAYBE || next.kind == ITEM_NONE ||
                    next.kind == ITEM_MAYBE;
    if (planned->kind == ITEM_UNDEFINED) {
        *planned = plan_like(plan, next);
    } else if (optional && next.kind != ITEM_LOST) {
        if (planned->kind != ITEM_MAYBE) *planned = planned_copy(plan, as_maybe(eval, *planned));
        fit_parts(plan, planned, as_maybe(eval, next));
    } else if (planned->kind == ITEM_CARRIED) {
        fit_value(plan, planned, next);
    } else if (leaves_agree(*planned, next)) {
        *planned = add_carried(plan, GROWTH_NONE, next.kind, item_type(next), ITEMS(*planned));
        add_sources(eval, *planned, ITEMS(next), 0);
    } else if ((planned->kind == ITEM_LIST && next.kind == ITEM_LIST) || same_structure(*planned, next)) {
        fit_parts(plan, planned, next);
    } else {
        lose(plan, planned, realize(eval, *planned), next);
    }
}

static Planned *planned_for(Plan *plan, const Change *change) {
    for (int i = 0; i < plan->collections.count; i++)
        if (plan->collections.at[i].collection == change->collection) return &plan->collections.at[i];
    Planned planned = {change->collection,
                       items_of(collection_item(plan->eval, ITEM_TUPLE, change->before.items))};
    return eval_ok(plan->eval) && VEC_PUSH(&plan->eval->arena, &plan->collections, planned)
               ? &plan->collections.at[plan->collections.count - 1]
               : NULL;
}

static void fit_frame(Plan *plan, Planned *planned, Items next) {
    const FunctionDef *function = planned->collection->function;
    bool returned = is_known(next.at[function->locals.count + SLOT_RETURNED], true);
    for (int slot = 0; slot < next.count; slot++) {
        int hidden = slot - function->locals.count;
        if (hidden >= 0 ? hidden >= SLOT_RETURNED
                        : !returned && function->locals.at[slot].last_read >= plan->loop->end)
            fit(plan, &planned->items.at[slot], next.at[slot]);
    }
}

static void fit_change(Plan *plan, const Change *change) {
    Planned *planned = planned_for(plan, change);
    Contents now = change->collection->contents;
    if (!planned) return;
    if (change->collection->function)
        fit_frame(plan, planned, now.items);
    else if (same_keys(change->before, now))
        fit_list(plan, &planned->items, now.items);
    else
        eval_refuse(plan->eval, "the keys of a dict, or the attributes of an object, must not change in a "
                                "loop that only the run ends");
}

/* ---- Recording */

static Item run_iteration(Plan *plan, Iteration *iteration) {
    Evaluation *eval = plan->eval;
    for (int i = 0; i < plan->carried.count; i++)
        plan->carried.at[i]->stacked = plan->carried.at[i]->stacked_mask = -1;
    bind_carried(plan, iteration->carried.at);
    realize_collections(plan);
    frame_clear_flags(eval);
    return plan->code(eval, plan->loop, plan->subject, iteration->number);
}

static bool record_iteration(void *user, Iteration *iteration) {
    Plan *plan = user;
    Evaluation *eval = plan->eval;
    uint64_t oldest_outside = eval->oldest_made_stale;
    eval->oldest_made_stale = UINT64_MAX;
    Journal journal;
    journal_open(eval, &journal);
    plan->iteration = iteration;
    Item go = run_iteration(plan, iteration);
    eval_move_to(eval, plan->loop->place);
    eval_set_origin(eval);
    iteration->go = tensor_value(eval->context, to_tensor(eval, go));
    for (int i = 0; i < journal.changes.count && eval_ok(eval); i++)
        fit_change(plan, &journal.changes.at[i]);
    /* A later iteration would read what this one has just made uncertain. */
    plan->widened |= eval->oldest_made_stale < plan->first_serial;
    if (oldest_outside < eval->oldest_made_stale) eval->oldest_made_stale = oldest_outside;
    for (int i = 0; i < plan->carried.count && eval_ok(eval) && !plan->widened; i++)
        if (is_carried_value(plan->carried.at[i]))
            VEC_PUSH(builder_arena(tracer_builder(eval->context)), &iteration->next,
                     plan->carried.at[i]->next);
    journal_close(eval, &journal);

    plan->raise = catch_exception(eval);
    if (eval->restarted_loop == plan) {
        env_clear(eval_env(eval));
        eval->restarted_loop = NULL;
        plan->widened = true;
    }
    return eval_ok(eval) && !plan->widened && !plan->raise;
}

static Values initial_values(Plan *plan) {
    Evaluation *eval = plan->eval;
    ValueVec values = {0};
    for (int i = 0; i < plan->carried.count && eval_ok(eval); i++) {
        const Carried *carried = plan->carried.at[i];
        if (!is_carried_value(carried)) continue;
        tj_tensor *tensor;
        if (!carried->initial.count || carried->initial.at[0].kind == ITEM_UNDEFINED) {
            tensor = stand_in(eval, &carried->type);
        } else if (carried->growth) {
            Rows rows = rows_pack(eval, carried->initial, 0);
            tensor = rows_values(eval, &rows);
        } else {
            Item initial = carried->initial.at[0];
            tensor = initial.tensor ? initial.tensor : to_tensor(eval, initial);
        }
        VEC_PUSH(&eval->arena, &values, tensor_value(eval->context, tensor));
    }
    return values_of(&values);
}

/* [iterations, rows of one iteration, ...] as [rows, ...] */
static tj_tensor *join_iterations(Evaluation *eval, Value *const *stacked, int place) {
    return place < 0 ? NULL : tj_flatten_at(NULL, tensor_from_value(eval->context, stacked[place]), 0, 1);
}

static void take_results(Plan *plan, ValueVec results, int carried_count) {
    Evaluation *eval = plan->eval;
    bind_carried(plan, results.at);
    for (int i = 0; i < plan->carried.count; i++) {
        Carried *carried = plan->carried.at[i];
        if (carried->dropped || !carried->growth) continue;
        Rows rows = {carried->kind, carried->current};
        if (carried->growth != GROWTH_CARRIED) {
            rows.values = carried->stacked < 0
                              ? stand_in(eval, &carried->type)
                              : join_iterations(eval, results.at + carried_count, carried->stacked);
            rows.present = join_iterations(eval, results.at + carried_count, carried->stacked_mask);
        }
        if (carried->is_strided) tensor_forget_layout(tensor_root(rows.values));
        for (int j = 0; j < carried->sources.count; j++)
            may_alias(eval, tensor_item(rows.values), carried->sources.at[j]);
        carried->rows = rows_item(eval, rows);
    }
    realize_collections(plan);
}

bool record_iterations(Evaluation *eval, const Stmt *loop, Item most_iterations, Item go, IterationCode code,
                       const void *subject) {
    Plan plan = {eval,
                 loop,
                 code,
                 subject,
                 .born = eval->journal_count + 1,
                 .first_serial = context_next_serial(eval->context)};
    tj_module *module = eval->module;
    Value *limit = tensor_value(eval->context, to_tensor(eval, most_iterations));
    Value *start = tensor_value(eval->context, to_tensor(eval, go));
    for (int attempt = 0; attempt < MAX_PLANS && eval_ok(eval); attempt++) {
        ValueVec results = {0};
        plan.widened = false;
        eval->module = module;
        eval_move_to(eval, loop->place);
        eval_set_origin(eval);
        Values initial = initial_values(&plan);
        if (eval_ok(eval) &&
            record_loop(eval->context, limit, start, initial, record_iteration, &plan, &results)) {
            take_results(&plan, results, initial.count);
            return eval_ok(eval);
        }
        if (plan.raise) {
            Item idle = number_op(eval, "__or__", bool_negate(eval, go),
                                  number_op(eval, "le", most_iterations, int_item(0)));
            return eval_require(eval, idle, plan.raise);
        }
    }
    return env_fail(eval_env(eval), TJ_ERROR_LIMIT,
                    "what this loop changes is still not settled after %d tries", MAX_PLANS);
}
