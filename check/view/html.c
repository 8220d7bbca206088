/* A diagram as one page: the files of page/, with the diagram as JSON between them. */
#include "check/view/diagram.h"

#include "serialize/tjir/numbers.h"
#include "support/json.h"
#include "support/utf8.h"

/* Made from page/ by the build. */
#include "view_page.h"

static void put_member(Text *json, const char *key, const char *string) {
    text_format(json, "\"%s\":", key);
    json_put_string(json, string);
    text_put(json, ",");
}

/* Unlike printf, whatever the locale is. */
static void put_number(Text *json, const char *key, double number) {
    text_format(json, "\"%s\":", key);
    element_print(json, TJ_FLOAT64, &(double){number < 1e300 ? number : 1e300});
}

static void put_box(Text *json, const Box *box) {
    text_put(json, "{");
    put_member(json, "op", box->op);
    put_member(json, "kind", box->kind);
    put_member(json, "label", box->label);
    put_member(json, "type", box->type);
    put_member(json, "attributes", box->attributes);
    put_member(json, "place", box->place);
    put_number(json, "flops", box->flops);
    text_put(json, ",\"groups\":[");
    for (int i = 0; i < box->groups.count; i++) {
        text_put(json, i ? "," : "");
        json_put_string(json, box->groups.at[i]);
    }
    text_put(json, "],\"kernels\":[");
    for (int i = 0; i < box->kernels.count; i++)
        text_format(json, "%s%d", i ? "," : "", box->kernels.at[i]);
    text_put(json, "],\"operands\":[");
    for (int i = 0; i < box->operands.count; i++) {
        text_put(json, i ? ",{" : "{");
        put_member(json, "label", box->operands.at[i].label);
        put_member(json, "type", box->operands.at[i].type);
        text_format(json, "\"source\":%d}", box->operands.at[i].source);
    }
    text_put(json, "]}");
}

static void put_diagram(Text *json, const Diagram *diagram) {
    text_put(json, "{");
    put_member(json, "name", diagram->name);
    text_put(json, "\"profile\":[");
    for (const tj_kernel_profile *kernel = diagram->profile; kernel; kernel = kernel->next) {
        text_put(json, "{");
        put_member(json, "name", printable_copy(diagram->arena, kernel->name));
        put_number(json, "seconds", kernel->seconds / PROFILED_CALLS);
        text_put(json, kernel->next ? "}," : "}");
    }
    text_put(json, "],\"boxes\":[");
    for (int i = 0; i < diagram->boxes.count; i++) {
        text_put(json, i ? ",\n" : "\n");
        put_box(json, &diagram->boxes.at[i]);
    }
    text_put(json, "]}");
}

void diagram_write_html(const Diagram *diagram, Text *text) {
    SCRATCH_TEXT(json, text->env);
    put_diagram(&json, diagram);
    text_put_embedded(text, &view_html);
    text_put(text, "<script id=\"diagram\" type=\"application/json\">");
    /* Without a `<`, no name from the model can end the element. */
    for (const char *c = text_string(&json); *c; c++)
        text_append(text, *c == '<' ? "\\u003c" : c, *c == '<' ? 6 : 1);
    text_put(text, "</script>\n<script>\n");
    text_put_embedded(text, &layout_js);
    text_put_embedded(text, &view_js);
    text_put(text, "</script>\n");
}
