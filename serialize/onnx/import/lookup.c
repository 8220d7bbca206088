/* From a node's domain and type to the function or table row that translates it, and the survey that lists,
 * before anything is built, all that has neither. */
#include "serialize/onnx/import/importer.h"

#include "ir/custom.h"
#include "ir/library/recurrent.h"
#include "ir/library/signal.h"

#include <limits.h>

#define MANY INT_MAX

const Operator onnx_operators[] = {
#define OPERATOR(name, since, most_inputs, function, variant, attributes) \
    {name, since, most_inputs, translate_##function, variant, attributes},
#include "serialize/onnx/import/operators.def"
#undef OPERATOR
};
const int onnx_operator_count = COUNT_OF(onnx_operators);

static const char *canonical_domain(const char *domain) {
    return strcmp(onnx_string(domain), "ai.onnx") == 0 ? "" : onnx_string(domain);
}

static const char *qualified_name(Arena *arena, const char *domain, const char *name, const char *overload) {
    domain = canonical_domain(domain);
    overload = onnx_string(overload);
    if (!*domain && !*overload) return onnx_string(name);
    return onnx_string(arena_format(arena, "%s%s%s%s%s", domain, *domain ? "." : "", onnx_string(name),
                                    *overload ? ":" : "", overload));
}

bool index_callees(Importer *importer) {
    Arena *arena = &importer->arena;
    for (int i = 0; i < onnx_operator_count; i++)
        map_put_string(arena, &importer->operators, onnx_operators[i].name, (void *)&onnx_operators[i]);
    for (size_t i = 0; i < importer->proto->n_functions; i++) {
        Onnx__FunctionProto *function = importer->proto->functions[i];
        const char *name = qualified_name(arena, function->domain, function->name, function->overload);
        if (map_get_string(&importer->functions, name))
            return env_fail(importer->env, TJ_ERROR_FORMAT, "function %.200s is defined twice", name);
        map_put_string(arena, &importer->functions, name, function);
    }
    return !env_failed(importer->env);
}

static int64_t imported_version(Opsets opsets, const char *domain) {
    for (size_t i = 0; i < opsets.count; i++)
        if (strcmp(canonical_domain(opsets.at[i]->domain), domain) == 0) return opsets.at[i]->version;
    /* Files from before opsets existed have the first. */
    return opsets.count == 0 && !*domain;
}

Opsets function_opsets(const Importer *importer, const Onnx__FunctionProto *function) {
    if (function && function->n_opset_import)
        return (Opsets){function->opset_import, function->n_opset_import};
    return (Opsets){importer->proto->opset_import, importer->proto->n_opset_import};
}

Callee find_callee(Importer *importer, const Onnx__NodeProto *node, Opsets opsets) {
    Callee callee = {.name = qualified_name(&importer->arena, node->domain, node->op_type, node->overload),
                     .opset = imported_version(opsets, canonical_domain(node->domain))};
    callee.custom = custom_ops_find(importer->options->custom_ops, callee.name);
    if (callee.custom) return callee;
    callee.function = map_get_string(&importer->functions, callee.name);
    const Operator *row = map_get_string(&importer->operators, callee.name);
    if (!callee.function && row && callee.opset >= row->since && callee.opset <= NEWEST_OPSET)
        callee.row = row;
    return callee;
}

static bool lists_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) return true;
    return false;
}

/* An attribute that is not understood may change the meaning, so only those known not to are let through. */
bool check_attribute_names(Site *s, const Operator *row) {
    for (size_t i = 0; i < s->node->n_attribute; i++) {
        const char *name = onnx_string(s->node->attribute[i]->name);
        if (!lists_word(row->attributes, name) && strcmp(name, "consumed_inputs") != 0 &&
            strncmp(name, "__", 2) != 0)
            site_refuse(s, "attribute \"%.100s\" is not supported", name);
    }
    return site_ok(s);
}

/* ---- The survey */

typedef struct Missing {
    const char *name;
    int64_t opset;
    int nodes;
} Missing;

typedef struct Census {
    Importer *importer;
    Map seen; /* the name of an operator -> its Missing, or of a function -> that */
    VEC(Missing *) missing;
    VEC(const Onnx__FunctionProto *) functions;
} Census;

static void count_callee(Census *census, Callee callee) {
    Arena *arena = &census->importer->arena;
    void *seen = map_get_string(&census->seen, callee.name);
    if (!seen && callee.function) {
        map_put_string(arena, &census->seen, callee.name, (void *)callee.function);
        VEC_PUSH(arena, &census->functions, callee.function);
    } else if (!seen) {
        Missing *missing = ARENA_KEEP(arena, (Missing){callee.name, callee.opset, 1});
        map_put_string(arena, &census->seen, callee.name, missing);
        VEC_PUSH(arena, &census->missing, missing);
    } else if (!callee.function) {
        ((Missing *)seen)->nodes++;
    }
}

/* The recursion is as deep as the messages nest, which unpacking has bounded. */
static void count_nodes(Census *census, Onnx__NodeProto *const *nodes, size_t count, Opsets opsets) {
    for (size_t i = 0; i < count && !env_failed(census->importer->env); i++) {
        Callee callee = find_callee(census->importer, nodes[i], opsets);
        if (!callee.row && !callee.custom) count_callee(census, callee);
        for (size_t j = 0; j < nodes[i]->n_attribute; j++) {
            const Onnx__GraphProto *graph = nodes[i]->attribute[j]->g;
            if (graph) count_nodes(census, graph->node, graph->n_node, opsets);
        }
    }
}

static bool report_missing(const Census *census) {
    Env *env = census->importer->env;
    SCRATCH_TEXT(list, env);
    for (int i = 0; i < census->missing.count; i++) {
        const Missing *missing = census->missing.at[i];
        text_format(&list, "%s%.100s (", i ? ", " : "", *missing->name ? missing->name : "\"\"");
        if (missing->opset)
            text_format(&list, "opset %" PRId64, missing->opset);
        else
            text_put(&list, "its domain is not imported");
        if (missing->nodes > 1) text_format(&list, ", %d nodes", missing->nodes);
        text_put(&list, ")");
    }
    env_fail(env, TJ_ERROR_UNSUPPORTED, "%d %s not supported: %s", census->missing.count,
             census->missing.count == 1 ? "operator is" : "operators are", text_string(&list));
    return false;
}

bool check_operators(Importer *importer) {
    Census census = {importer};
    const Onnx__GraphProto *graph = importer->proto->graph;
    Opsets opsets = function_opsets(importer, NULL);
    if (imported_version(opsets, "") > NEWEST_OPSET)
        return env_fail(importer->env, TJ_ERROR_UNSUPPORTED,
                        "opset %" PRId64 " is not supported; the newest is %d", imported_version(opsets, ""),
                        NEWEST_OPSET);
    count_nodes(&census, graph->node, graph->n_node, opsets);
    for (int i = 0; i < census.functions.count; i++) {
        const Onnx__FunctionProto *function = census.functions.at[i];
        count_nodes(&census, function->node, function->n_node, function_opsets(importer, function));
    }
    return !env_failed(importer->env) && (census.missing.count == 0 || report_missing(&census));
}
