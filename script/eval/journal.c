/* The journal of a branch or a trip, and the watch on values that may be one and the same. */
#include "script/eval/control.h"

void journal_open(Evaluation *eval, Journal *journal) {
    *journal = (Journal){.number = ++eval->journal_count, .outer = eval->journal, .outer_facts = eval->facts};
    eval->journal = journal;
}

void journal_close(Evaluation *eval, Journal *journal) {
    for (int i = 0; i < journal->changes.count; i++) {
        Change *change = &journal->changes.at[i];
        change->after = change->collection->contents;
        change->collection->contents = change->before;
        map_put_pointer(&eval->arena, &journal->noted, change->collection, change);
    }
    eval->journal = journal->outer;
    eval->facts = journal->outer_facts;
}

Contents journal_contents(const Journal *journal, const Collection *collection) {
    const Change *change = map_get_pointer(&journal->noted, collection);
    return change ? change->after : collection->contents;
}

static void add_fact(Evaluation *eval, Dim left, Dim right) {
    const Fact *fact = arena_copy(&eval->arena, &(Fact){left, right, eval->facts}, 1, sizeof(Fact));
    if (fact) eval->facts = fact;
}

void journal_assume(Evaluation *eval, Item condition) {
    const Comparison *comparison = condition.kind == ITEM_BOOL ? condition.comparison : NULL;
    if (!comparison || comparison->relation == RELATION_NOT_EQUAL) return;
    add_fact(eval, comparison->left, comparison->right);
    if (comparison->relation == RELATION_EQUAL) add_fact(eval, comparison->right, comparison->left);
}

/* ---- Aliases */

typedef struct Alias {
    void *identity;
    struct Alias *next;
} Alias;

static void *identity_of(Item item) {
    if (item.kind == ITEM_TENSOR) return tensor_root(item.tensor);
    return is_mutable(item) ? item.collection : NULL;
}

static void add_alias(Evaluation *eval, void *from, void *to) {
    Alias alias = {to, map_get_pointer(&eval->aliases, from)};
    map_put_pointer(&eval->arena, &eval->aliases, from, arena_copy(&eval->arena, &alias, 1, sizeof alias));
}

void link_aliases(Evaluation *eval, Item merged, Item source) {
    void *first = eval_ok(eval) ? identity_of(merged) : NULL, *second = first ? identity_of(source) : NULL;
    if (!second || first == second) return;
    add_alias(eval, first, second);
    add_alias(eval, second, first);
}

void may_alias(Evaluation *eval, Item merged, Item source) {
    link_aliases(eval, merged, source);
    void *identity = identity_of(merged);
    if (identity && is_stale(eval, source)) map_put_pointer(&eval->arena, &eval->stale, identity, identity);
}

void note_write(Evaluation *eval, const void *identity) {
    if (!map_get_pointer(&eval->aliases, identity)) return;
    VEC(const void *) waiting = {0};
    Map reached = {0};
    VEC_PUSH(&eval->arena, &waiting, identity);
    while (waiting.count && eval_spend(eval, 1))
        for (Alias *alias = map_get_pointer(&eval->aliases, waiting.at[--waiting.count]); alias;
             alias = alias->next)
            if (alias->identity != identity && !map_get_pointer(&reached, alias->identity) &&
                map_put_pointer(&eval->arena, &reached, alias->identity, alias) &&
                map_put_pointer(&eval->arena, &eval->stale, alias->identity, alias))
                VEC_PUSH(&eval->arena, &waiting, alias->identity);
}

bool is_stale(const Evaluation *eval, Item item) {
    return eval->stale.count && map_get_pointer(&eval->stale, identity_of(item));
}

bool check_fresh(Evaluation *eval, Item item) {
    if (eval_ok(eval) && is_stale(eval, item))
        eval_refuse(eval,
                    "whether this %s was changed in place depends on a branch or a loop that only the run "
                    "decides; copy it before that",
                    item_type_name(item));
    return eval_ok(eval);
}
