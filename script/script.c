/* Making scripts from text and from archives, and the public API. */
#include "script/instance.h"

#include <string.h>

enum { CODE_ALLOWANCE = 2 << 20, MAX_CODE_EXPANSION = 32 };

static Env *script_env(const tj_script *script) {
    return script->source.arena.env;
}

static BoundGraph *make_bound_graph(Source *source, Request *request) {
    return script_specialize((tj_script *)source, request);
}

static tj_tensor *take_item(void *tuple, int index, const char *name) {
    (void)name;
    return tj_item_at(NULL, tuple, index);
}

static tj_tensor *apply_script(Source *source, tj_module *module, const char *method, tj_tensor *input) {
    tj_script *script = (tj_script *)source;
    tj_context *context = script->context;
    Builder *b = context_is_recording(context) ? tracer_builder(context) : NULL;
    Origin origin = b ? b->origin : (Origin){0};
    tj_scope scope = tj_scope_begin(context);
    Instance instance;
    instance_open(&instance, script, module, method);
    tj_tensor *outputs = instance_run(&instance, &(Feed){tj_count(input), NULL, take_item, input});
    instance_close(&instance);
    if (b) b->origin = origin;
    return tj_scope_end(scope, outputs);
}

tj_script *script_new(tj_context *context) {
    tj_script *script = context_ok(context) ? arena_object_new(context_env(context), sizeof *script) : NULL;
    if (!script) return NULL;
    script->source.make = make_bound_graph;
    script->source.apply = apply_script;
    script->context = context;
    script->seed = context_seed(context);
    return script;
}

static tj_script *script_from_text(tj_context *context, const char *name, const char *text, size_t length) {
    tj_script *script = script_new(context);
    if (script)
        script->text =
            parse_unit(&script->source.arena, source_text_new(&script->source.arena, name, text, length));
    return script;
}

/* ---- An archive's code. The package a.b.c is the entry code/a/b/c.py. */

/* Parsing takes about a hundred times the code's size, and deflating may hide a factor of a thousand more. */
static bool charge_code(tj_script *script, uint64_t size) {
    uint64_t most = CODE_ALLOWANCE + (uint64_t)script->archive->blob->size * MAX_CODE_EXPANSION;
    if (size > most - script->code_size)
        return env_fail(script_env(script), TJ_ERROR_LIMIT,
                        "the archive's code inflates to over %d times the file's size", MAX_CODE_EXPANSION);
    script->code_size += size;
    return true;
}

static const Unit *parse_entry(tj_script *script, const ZipEntry *entry) {
    Unit *unit = map_get_pointer(&script->units, entry);
    if (unit || !charge_code(script, entry->size)) return unit;
    const char *text =
        entry->size <= MAX_SOURCE_BYTES ? (const char *)torch_archive_bytes(script->archive, entry) : "";
    if (!text) return NULL;
    unit = parse_unit(&script->source.arena,
                      source_text_new(&script->source.arena, entry->name + strlen(script->archive->folder),
                                      text, entry->size));
    return unit && map_put_pointer(&script->source.arena, &script->units, entry, unit) ? unit : NULL;
}

const Unit *script_archive_unit(tj_script *script, const char *package) {
    if (!script->archive) return NULL;
    SCRATCH_TEXT(path, script_env(script));
    text_format(&path, "code/%s", package);
    for (size_t i = 0; i < path.length; i++)
        if (path.bytes[i] == '.') path.bytes[i] = '/';
    text_put(&path, ".py");
    const ZipEntry *entry = torch_archive_entry(script->archive, text_string(&path));
    return entry ? parse_entry(script, entry) : NULL;
}

void script_each_unit(tj_script *script, void (*visit)(void *user, const Unit *unit), void *user) {
    if (script->text) visit(user, script->text);
    for (int i = 0;
         script->archive && i < script->archive->zip.entries.count && !env_failed(script_env(script)); i++) {
        const ZipEntry *entry = &script->archive->zip.entries.at[i];
        const char *folder = script->archive->folder, *ending = strrchr(entry->name, '.');
        bool is_code = ending && !strcmp(ending, ".py") && !strncmp(entry->name, folder, strlen(folder)) &&
                       !strncmp(entry->name + strlen(folder), "code/", 5);
        const Unit *unit = is_code ? parse_entry(script, entry) : NULL;
        if (unit) visit(user, unit);
    }
}

/* ---- Functions */

static tj_function *function_of(tj_script *script, const tj_load_options *options) {
    tj_module *module = script ? module_new(script->context, NULL) : NULL;
    if (module && script->archive) archive_prepare_module(script, module);
    tj_function *function =
        module ? function_from_source(module, &script->source, options->method, options->inputs) : NULL;
    module_release(module);
    return function;
}

tj_function *script_load_text(tj_context *context, Blob *blob, const char *path,
                              const tj_load_options *options) {
    AUTO_RELEASE tj_script *script =
        script_from_text(context, path ? path : "script", (const char *)blob->bytes, blob->size);
    return function_of(script, options);
}

tj_function *script_load_archive(tj_context *context, TorchArchive *archive, const tj_load_options *options) {
    AUTO_RELEASE tj_script *script = script_new(context);
    if (script) script->archive = arena_retain(&script->source.arena, archive);
    if (context_ok(context) && !script->archive->has_code) torch_archive_refuse_as_program(script->archive);
    return function_of(script, options);
}

tj_function *tj_script_function_with(tj_script *script, const tj_load_options *options) {
    tj_load_options chosen;
    return script && options_read(script_env(script), &chosen, sizeof chosen, options)
               ? function_of(script, &chosen)
               : NULL;
}

/* ---- Scripts that the caller holds */

tj_script *tj_script_new_with(tj_context *context, const char *text, const tj_script_options *options) {
    tj_script_options chosen;
    if (!context_ok(context) || !options_read(context_env(context), &chosen, sizeof chosen, options))
        return NULL;
    if (!text) env_fail(context_env(context), TJ_ERROR_ARGUMENT, "the script's text is NULL");
    tj_script *script =
        script_from_text(context, chosen.name ? chosen.name : "script", text, text ? strlen(text) : 0);
    if (script && chosen.entry) script->entry = arena_string(&script->source.arena, chosen.entry);
    return script && context_adopt(context, script) && context_ok(context) ? script : NULL;
}

static bool add_external(tj_script *script, External external) {
    if (!script || !context_ok(script->context)) return false;
    if (!external.name || !*external.name || (!external.forward && !external.function))
        return env_fail(script_env(script), TJ_ERROR_ARGUMENT,
                        "code that a script calls needs a name, and must not be NULL");
    if (unit_definition(script->text, external.name) || map_get_string(&script->externals, external.name))
        return env_fail(script_env(script), TJ_ERROR_ARGUMENT, "the script has a '%s' already",
                        external.name);
    external.name = arena_string(&script->source.arena, external.name);
    External *kept = ARENA_KEEP(&script->source.arena, external);
    return external.name && kept &&
           map_put_string(&script->source.arena, &script->externals, external.name, kept);
}

bool tj_script_define(tj_script *script, const char *name, tj_forward forward) {
    return add_external(script, (External){name, .forward = forward});
}

bool tj_script_link(tj_script *script, const char *name, tj_function *function) {
    return add_external(script, (External){name, .function = function});
}

tj_tensor *tj_script_apply_with(tj_module *module, tj_script *script, tj_tensor *input,
                                const tj_script_call_options *options) {
    tj_context *context = tj_module_context(module);
    tj_script_call_options chosen;
    if (!context_ok(context) || !options_read(context_env(context), &chosen, sizeof chosen, options))
        return NULL;
    if (!script || !input || script->context != context || tj_context_of(input) != context)
        return tj_fail_at(NULL, context, TJ_ERROR_ARGUMENT,
                          "tj_script_apply needs a script and an input of the module's context");
    return apply_script(&script->source, module, chosen.method, input);
}
