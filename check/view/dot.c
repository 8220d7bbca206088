/* A diagram as Graphviz source, with a cluster for each group of more than one box. */
#include "check/view/diagram.h"

#include <string.h>

static void put_escaped(Text *text, const char *string) {
    for (; *string; string++) {
        if (*string == '"' || *string == '\\') text_put(text, "\\");
        text_append(text, *string == '&' ? "&amp;" : string, *string == '&' ? 5 : 1);
    }
}

static const char *colour_of(const Box *box) {
    static const char *const colours[][2] = {{"product", "#cfe0fb"},
                                             {"elementwise", "#d5efdc"},
                                             {"movement", "#eceef1"},
                                             {"control", "#f9d9d9"},
                                             {"port", "#fdf0c4"}};
    for (int i = 0; i < COUNT_OF(colours); i++)
        if (strcmp(box->kind, colours[i][0]) == 0) return colours[i][1];
    return "#e6dcf7";
}

/* The groups from `depth` on hold this box alone, so they become part of its name. */
static void put_box(Text *text, const Box *box, int index, int depth) {
    text_format(text, "%*sn%d [fillcolor=\"%s\", label=\"%s", 2 + 2 * depth, "", index, colour_of(box),
                box->op);
    for (int i = depth; i < box->groups.count; i++) {
        text_put(text, i == depth ? "  " : ".");
        put_escaped(text, box->groups.at[i]);
    }
    if (strcmp(box->kind, "port") == 0) {
        text_put(text, "  ");
        put_escaped(text, box->label);
    }
    text_put(text, "\\n");
    put_escaped(text, box->type);
    text_put(text, "\"];\n");
}

void diagram_write_dot(const Diagram *diagram, Text *text) {
    text_put(text, "digraph model {\n  fontname=\"Helvetica\"; labeljust=l; color=\"#9aa3b0\"; ranksep=0.3;\n"
                   "  node [shape=box, style=\"filled,rounded\", fontname=\"Helvetica\", fontsize=11];\n");
    for (int i = 0, depth = 0; i < diagram->boxes.count; i++) {
        const Box *box = &diagram->boxes.at[i];
        int with_next = shared_groups(diagram, i, i + 1);
        for (; depth < with_next; depth++) {
            text_format(text, "%*ssubgraph cluster_%d_%d { label=\"", 2 + 2 * depth, "", i, depth);
            put_escaped(text, box->groups.at[depth]);
            text_put(text, "\";\n");
        }
        put_box(text, box, i, depth);
        for (; depth > with_next; depth--)
            text_format(text, "%*s}\n", 2 * depth, "");
    }
    for (int i = 0; i < diagram->boxes.count; i++) {
        const Box *box = &diagram->boxes.at[i];
        for (int k = 0; k < box->operands.count; k++)
            if (box->operands.at[k].source >= 0)
                text_format(text, "  n%d -> n%d;\n", box->operands.at[k].source, i);
    }
    text_put(text, "}\n");
}
