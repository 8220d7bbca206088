/* The watch on values that are apart here, but may be one in PyTorch. A write to one of them makes the others
 * stale, and what is stale cannot be read. */
#include "script/eval/control.h"
#include "tracer/core/views.h"

/* Why two values may be one. */
typedef struct Doubt {
    const char *op; /* that may not have copied; NULL for a branch or a loop */
    Place place;
    bool can_be_lifted;
    Inequalities provided; /* if it can: that these hold */
} Doubt;

typedef struct Alias {
    Item other;
    const Doubt *doubt;
    struct Alias *next;
} Alias;

static const Doubt control_flow;

static void *identity_of(Item item) {
    if (item.kind == ITEM_TENSOR) return tensor_root(item.tensor);
    return is_mutable(item) ? item.collection : NULL;
}

static Alias *aliases_of(const Evaluation *eval, Item item) {
    return map_get_pointer(&eval->aliases, identity_of(item));
}

static const Doubt *staleness_of(const Evaluation *eval, Item item) {
    return eval->stale.count ? map_get_pointer(&eval->stale, identity_of(item)) : NULL;
}

/* ---- Links */

static void add_alias(Evaluation *eval, Item from, Item to, const Doubt *doubt) {
    if (to.kind == ITEM_TENSOR) to.tensor = tensor_root(to.tensor);
    Alias alias = {to, doubt, aliases_of(eval, from)};
    map_put_pointer(&eval->arena, &eval->aliases, identity_of(from), ARENA_KEEP(&eval->arena, alias));
}

static void link_under(Evaluation *eval, Item a, Item b, const Doubt *doubt) {
    void *first = eval_ok(eval) ? identity_of(a) : NULL, *second = first ? identity_of(b) : NULL;
    if (!second || first == second) return;
    add_alias(eval, a, b, doubt);
    add_alias(eval, b, a, doubt);
    if (b.kind == ITEM_TENSOR && !doubt->op)
        map_put_pointer(&eval->arena, &eval->handed_on, b.tensor, b.tensor);
}

void link_aliases(Evaluation *eval, Item merged, Item source) {
    link_under(eval, merged, source, &control_flow);
}

void may_alias(Evaluation *eval, Item merged, Item source) {
    link_aliases(eval, merged, source);
    const Doubt *doubt = staleness_of(eval, source);
    if (doubt && identity_of(merged))
        map_put_pointer(&eval->arena, &eval->stale, identity_of(merged), (void *)&control_flow);
}

void may_share_memory(Evaluation *eval, tj_tensor *copy, tj_tensor *source, const char *op, Verdict shares) {
    Doubt doubt = {arena_string(&eval->arena, op), eval->place, shares.truth == TRUTH_NEVER, shares.provided};
    const Doubt *kept = ARENA_KEEP(&eval->arena, doubt);
    if (kept) link_under(eval, tensor_item(copy), tensor_item(source), kept);
}

bool is_held_elsewhere(const Evaluation *eval, tj_tensor *tensor) {
    return map_get_pointer(&eval->handed_on, tensor);
}

/* ---- Writes */

typedef struct Spread {
    Evaluation *eval;
    Map reached;
    Items waiting;
} Spread;

static void make_stale(Evaluation *eval, Item item, const Doubt *doubt) {
    const Doubt *earlier = staleness_of(eval, item);
    if (earlier && !earlier->can_be_lifted) return;
    if (earlier && doubt->can_be_lifted) {
        Doubt both = {doubt->op, doubt->place, true};
        for (int i = 0; i < earlier->provided.count; i++)
            VEC_PUSH(&eval->arena, &both.provided, earlier->provided.at[i]);
        for (int i = 0; i < doubt->provided.count; i++)
            if (!has_inequality(both.provided, doubt->provided.at[i]))
                VEC_PUSH(&eval->arena, &both.provided, doubt->provided.at[i]);
        doubt = ARENA_KEEP(&eval->arena, both);
    } else if (item.kind == ITEM_TENSOR && tensor_serial(item.tensor) < eval->oldest_made_stale) {
        eval->oldest_made_stale = tensor_serial(item.tensor);
    }
    map_put_pointer(&eval->arena, &eval->stale, identity_of(item), (void *)doubt);
}

static bool reach(Spread *spread, Item item) {
    void *identity = identity_of(item);
    return !map_get_pointer(&spread->reached, identity) &&
           map_put_pointer(&spread->eval->arena, &spread->reached, identity, identity) &&
           items_add(spread->eval, &spread->waiting, item);
}

/* The write first follows the links that nothing can lift. Those that it stops at are the border: what lies
 * beyond is safe if all of them are lifted. */
void note_write(Evaluation *eval, Item written) {
    if (!aliases_of(eval, written)) return;
    Spread spread = {eval};
    Doubt border = {.can_be_lifted = true};
    reach(&spread, written);
    for (int i = 0; i < spread.waiting.count; i++)
        for (Alias *alias = aliases_of(eval, spread.waiting.at[i]); alias && eval_spend(eval, 1);
             alias = alias->next) {
            const Doubt *doubt = alias->doubt;
            if (!doubt->can_be_lifted && reach(&spread, alias->other)) make_stale(eval, alias->other, doubt);
            for (int j = 0; doubt->can_be_lifted && j < doubt->provided.count; j++)
                if (!has_inequality(border.provided, doubt->provided.at[j]))
                    VEC_PUSH(&eval->arena, &border.provided, doubt->provided.at[j]);
            if (doubt->can_be_lifted) border = (Doubt){doubt->op, doubt->place, true, border.provided};
        }
    const Doubt *beyond = border.op ? ARENA_KEEP(&eval->arena, border) : NULL;
    for (int i = 0; beyond && i < spread.waiting.count; i++)
        for (Alias *alias = aliases_of(eval, spread.waiting.at[i]); alias && eval_spend(eval, 1);
             alias = alias->next)
            if (reach(&spread, alias->other)) make_stale(eval, alias->other, beyond);
}

/* ---- Reads */

bool may_come_from(Evaluation *eval, tj_tensor *tensor, bool (*test)(const void *user, const tj_tensor *root),
                   const void *user) {
    Spread spread = {eval};
    reach(&spread, tensor_item(tensor_root(tensor)));
    for (int i = 0; i < spread.waiting.count; i++) {
        Item later = spread.waiting.at[i];
        for (Alias *alias = aliases_of(eval, later); alias && eval_spend(eval, 1); alias = alias->next) {
            Item source = alias->other;
            if (source.kind != ITEM_TENSOR || tensor_serial(source.tensor) > tensor_serial(later.tensor))
                continue;
            if (test(user, source.tensor)) return true;
            reach(&spread, source);
        }
    }
    return false;
}

bool is_stale(const Evaluation *eval, Item item) {
    return staleness_of(eval, item);
}

bool check_unchanged(Evaluation *eval, Item item, const char *subject) {
    const Doubt *doubt = eval_ok(eval) ? staleness_of(eval, item) : NULL;
    if (!doubt) return eval_ok(eval);
    if (doubt->can_be_lifted && inequalities_assume(eval->context, doubt->provided)) {
        /* A guard in a branch or an iteration says nothing of what comes after that. */
        if (!eval->journal || !eval->journal->outer)
            map_put_pointer(&eval->arena, &eval->stale, identity_of(item), NULL);
        return eval_ok(eval);
    }
    if (!subject) subject = arena_format(&eval->arena, "this %s", item_type_name(item));
    if (!subject) return false;
    if (doubt->op)
        eval_refuse(
            eval,
            "whether %s was changed in place depends on whether the %s of line %d makes a copy, which "
            "depends on strides that are not known; clone its result",
            subject, doubt->op, doubt->place.line);
    else
        eval_refuse(
            eval,
            "whether %s was changed in place depends on a branch or a loop that only the run decides; "
            "copy it before that",
            subject);
    return false;
}

bool check_fresh(Evaluation *eval, Item item) {
    return check_unchanged(eval, item, NULL);
}
