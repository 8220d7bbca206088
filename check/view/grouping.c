/* Which boxes are drawn in one group.
 *
 * In C code only layers record a module, so the `relu` or `add` between two of them has none, and would cut
 * their module in two. For the picture, such a box joins the modules around the box before it, as deep as its
 * operands allow. */
#include "check/view/diagram.h"

#include "support/integers.h"

#include <string.h>

int shared_groups(const Diagram *diagram, int first, int second) {
    if (first < 0 || second >= diagram->boxes.count) return 0;
    const Box *a = &diagram->boxes.at[first], *b = &diagram->boxes.at[second];
    int depth = 0;
    while (depth < a->groups.count && depth < b->groups.count &&
           strcmp(a->groups.at[depth], b->groups.at[depth]) == 0)
        depth++;
    return depth;
}

typedef struct Grouper {
    Diagram *diagram;
    VEC(int) starts; /* for each depth, the first box of the group that is open there */
    int *last_user;  /* by box */
} Grouper;

/* Whether the box goes on from the group that starts at `start`, and brings in nothing that is new to it. */
static bool continues_group(const Grouper *grouper, const Box *box, int start) {
    bool continues = false;
    for (int i = 0; i < box->operands.count; i++) {
        int source = box->operands.at[i].source;
        if (source >= 0 && source < start && grouper->last_user[source] < start) return false;
        continues |= source >= start;
    }
    return continues;
}

/* `deepest` is how many groups of the box before it may be joined; `next` is the next box with a module. */
static void adopt(Grouper *grouper, int index, int deepest, int next) {
    Diagram *diagram = grouper->diagram;
    Box *box = &diagram->boxes.at[index];
    int least = (int)min_int(deepest, shared_groups(diagram, index - 1, next)), depth = deepest;
    while (depth > least && !continues_group(grouper, box, grouper->starts.at[depth - 1]))
        depth--;
    for (int i = 0; i < depth; i++)
        VEC_PUSH(diagram->arena, &box->groups, diagram->boxes.at[index - 1].groups.at[i]);
}

bool diagram_adopt_strays(Diagram *diagram) {
    Grouper grouper = {diagram, .last_user = ARENA_NEW(diagram->arena, int, diagram->boxes.count)};
    for (int index = 0, next = 0, deepest = 0;
         index < diagram->boxes.count && !env_failed(diagram->arena->env); index++) {
        const Box *box = &diagram->boxes.at[index];
        while (next < diagram->boxes.count && (next <= index || diagram->boxes.at[next].groups.count == 0))
            next++;
        bool stray = box->groups.count == 0;
        if (stray && strcmp(box->kind, "port") != 0) adopt(&grouper, index, deepest, next);
        /* A layer's own module, the last of its path, takes no strays. */
        deepest = box->groups.count - !stray;
        grouper.starts.count = shared_groups(diagram, index - 1, index);
        for (int depth = grouper.starts.count; depth < box->groups.count; depth++)
            VEC_PUSH(diagram->arena, &grouper.starts, index);
        for (int i = 0; i < box->operands.count; i++)
            if (box->operands.at[i].source >= 0) grouper.last_user[box->operands.at[i].source] = index;
    }
    return !env_failed(diagram->arena->env);
}
