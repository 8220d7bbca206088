/* The journal of a branch or an iteration. */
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
    const Fact *fact = ARENA_KEEP(&eval->arena, (Fact){left, right, eval->facts});
    if (fact) eval->facts = fact;
}

void journal_assume(Evaluation *eval, Item condition) {
    const Comparison *comparison = condition.kind == ITEM_BOOL ? condition.comparison : NULL;
    if (!comparison || comparison->relation == RELATION_NOT_EQUAL) return;
    add_fact(eval, comparison->left, comparison->right);
    if (comparison->relation == RELATION_EQUAL) add_fact(eval, comparison->right, comparison->left);
}
