/* The header that goes with an object. Names from the model appear only in a comment, escaped. */
#include "jit/aot/build.h"

#include "aot_call_text.h"
#include "runtime/program/runnable.h"

#include <inttypes.h>

/* Nothing may end or open a comment, continue its line, or form a trigraph. */
static void put_in_comment(Text *header, const char *text) {
    for (const char *c = text; *c; c++) {
        bool meets_star = *c == '/' && (c[1] == '*' || (c > text && c[-1] == '*'));
        bool plain = *c >= ' ' && *c <= '~' && *c != '\\' && *c != '?' && !meets_star;
        text_format(header, plain ? "%c" : "\\x%02x", (unsigned char)*c);
    }
}

static void list_ports(const AotBuild *build, Text *header, bool is_output) {
    const Program *program = build->flat.program;
    Table ports = is_output ? program->outputs : program->inputs;
    for (int i = 0; i < ports.count; i++) {
        const ProgramPort *port = &TABLE_ITEMS(program, ProgramPort, ports)[i];
        text_format(header, " *   %s[%d]  \"", is_output ? "outputs" : "inputs", i);
        put_in_comment(header, program_string(program, port->name));
        text_put(header, "\"  ");
        put_in_comment(header, program_string(program, port->type));
        text_put(header,
                 (is_output ? build->output_is_state : build->input_is_state)[i] ? "  (state)\n" : "\n");
    }
}

static bool has_fixed_workspace(const Program *program) {
    FOR_EACH_ITEM (int32_t, buffer, program, program->planned)
        if (program_buffer(program, *buffer)->count.terms.count) return false;
    return !program_has_dynamic_buffers(program);
}

static void define_sizes(AotBuild *build, Text *header, const char *capitals) {
    const Program *program = build->flat.program;
    text_format(header, "#define %s_INPUT_COUNT %d\n", capitals, program->inputs.count);
    text_format(header, "#define %s_OUTPUT_COUNT %d\n", capitals, program->outputs.count);
    text_format(header, "#define %s_WEIGHTS_SIZE ((size_t)%" PRIu64 ")\n", capitals,
                build->facts.weights.size);
    MemoryPlan plan;
    if (!has_fixed_workspace(program) || !plan_with_every_size(&build->arena, program, 0, &plan)) return;
    size_t shared = object_workspace_bytes(program, &plan, 0);
    text_format(
        header,
        "/* What every call with this many threads needs. */\n"
        "#define %s_WORKSPACE_SIZE(threads) ((size_t)%zu + (size_t)%zu * ((threads) > 1 ? (threads) : 1))\n",
        capitals, shared, object_workspace_bytes(program, &plan, 1) - shared);
}

bool aot_header(AotBuild *build, Text *header) {
    const char *prefix = build->prefix;
    Label capitals = {0};
    for (const char *c = prefix; *c; c++)
        label_append(&capitals, "%c", *c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);

    text_format(header,
                "/* %s, compiled ahead of time for %s by tracejit %s. Link its object, and libm.\n *\n",
                prefix, build->level->name, tj_version());
    list_ports(build, header, false);
    list_ports(build, header, true);
    text_format(header, " */\n#ifndef TRACEJIT_OBJECT_%s\n#define TRACEJIT_OBJECT_%s\n\n", prefix, prefix);
    text_put_embedded(header, &aot_call_h);
    text_put(header, "\n");
    define_sizes(build, header, capitals.text);
    text_format(header,
                "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
                "/* tj_aot_model says what these three do. */\n"
                "tj_aot_status %s_verify(tj_aot_call *call);\n"
                "tj_aot_status %s_plan(tj_aot_call *call);\n"
                "tj_aot_status %s_run(tj_aot_call *call);\n\n"
                "extern const tj_aot_model %s_model;\n\n"
                "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
                prefix, prefix, prefix, prefix);
    return !env_failed(header->env);
}
