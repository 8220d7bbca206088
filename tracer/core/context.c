/* Contexts: their errors, their scopes, and the handles that they own. */
#include "support/file.h"
#include "tracer/core/backends.h"
#include "tracer/core/eager.h"
#include "tracer/core/objects.h"

#include <stdio.h>
#include <string.h>

enum { MAX_CALLBACK_DEPTH = 200 };

bool options_read(Env *env, void *options, size_t size, const void *given) {
    memset(options, 0, size);
    size_t given_size = given ? *(const size_t *)given : 0;
    if (given && (given_size < sizeof(size_t) || given_size > 4096))
        return env_fail(env, TJ_ERROR_ARGUMENT, "the options' struct_size is %zu, not the size of the struct",
                        given_size);
    if (given) memcpy(options, given, given_size < size ? given_size : size);
    *(size_t *)options = size;
    for (size_t i = size; i < given_size; i++)
        if (((const unsigned char *)given)[i])
            return env_fail(env, TJ_ERROR_UNSUPPORTED, "an option is set that tracejit %s does not have",
                            tj_version());
    return true;
}

/* Past a string or a character in quotes. */
static const char *after_quoted(const char *text) {
    char quote = *text++;
    for (; *text && *text != quote; text++)
        if (*text == '\\' && text[1]) text++;
    return *text ? text + 1 : text;
}

/* Past the next comma that is in no brackets. */
static const char *after_initializer(const char *text) {
    for (int depth = 0; *text;) {
        if (*text == '"' || *text == '\'') {
            text = after_quoted(text);
            continue;
        }
        if (strchr("([{", *text)) depth++;
        if (strchr(")]}", *text)) depth--;
        if (*text++ == ',' && depth == 0) break;
    }
    return text;
}

bool option_is_written(const char *written, const char *field) {
    for (; written && *written; written = after_initializer(written)) {
        const char *name = written + strspn(written, " .");
        size_t length = strcspn(name, " ={,");
        if (length == strlen(field) && strncmp(name, field, length) == 0) return true;
    }
    return false;
}

static bool start_lock(pthread_mutex_t *lock) {
    pthread_mutexattr_t attributes;
    if (pthread_mutexattr_init(&attributes) != 0) return false;
    bool ok = pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE) == 0 &&
              pthread_mutex_init(lock, &attributes) == 0;
    pthread_mutexattr_destroy(&attributes);
    return ok;
}

static void check_options(Env *env, tj_context_options *options) {
    if (!options->device) options->device = TJ_CPU;
    check_device(env, options->device);
    if (options->threads < 0) env_fail(env, TJ_ERROR_ARGUMENT, "the number of threads is negative");
    if (!options->allocator.allocate != !options->allocator.release) {
        env_fail(env, TJ_ERROR_ARGUMENT, "an allocator needs both of its functions");
        options->allocator = (tj_allocator){0};
    }
}

tj_context *tj_context_new_with(const tj_context_options *options) {
    Env env = {0};
    tj_context_options chosen;
    options_read(&env, &chosen, sizeof chosen, options);
    check_options(&env, &chosen);
    check_tf32(&env, chosen.tf32);
    env.allocator = chosen.allocator;
    tj_context *context = ENV_NEW(&env, tj_context, 1);
    if (!context || !start_lock(&context->lock)) {
        env_free(&env, context);
        return NULL;
    }
    context->env.allocator = env.allocator;
    context->arena.env = &context->env;
    context->options = chosen;
    context->handles.previous = context->handles.next = &context->handles;
    atomic_init(&context->version, 1);
    if (chosen.cache_folder)
        context->options.cache_folder = arena_string(&context->arena, chosen.cache_folder);
    context->random = tensor_new(context, TENSOR_DATA, &(Type){TJ_UINT64, 1, {dim_const(2)}});
    tj_seed(context, chosen.seed);
    if (env_failed(&context->env)) {
        tj_context_free(context);
        return NULL;
    }
    context->env.error = env.error;
    return context;
}

void tj_context_free(tj_context *context) {
    if (!context) return;
    tj_scope_end((tj_scope){context, 0}, NULL);
    while (context->handles.next != &context->handles)
        handle_free(context->handles.next);
    tensor_release(context->random);
    eager_cache_free(context);
    release_compilers(context);
    pthread_mutex_destroy(&context->lock);
    arena_free(&context->arena);
    tj_allocator allocator = context->env.allocator;
    allocator_release(&allocator, context);
}

void handle_add(tj_context *context, Handle *handle, void (*destroy)(Handle *)) {
    *handle = (Handle){&context->handles, context->handles.next, destroy};
    handle->previous->next = handle->next->previous = handle;
}

static void unlink_handle(Handle *handle) {
    handle->previous->next = handle->next;
    handle->next->previous = handle->previous;
    handle->next = NULL;
}

void handle_renew(tj_context *context, Handle *handle) {
    unlink_handle(handle);
    handle_add(context, handle, handle->destroy);
}

void handle_free(Handle *handle) {
    if (!handle->next) return;
    unlink_handle(handle);
    handle->destroy(handle);
}

Blob *context_open_file(tj_context *context, const char *path) {
    Env *env = &context->env;
    if (!check_path(env, path)) return NULL;
    Copiers copiers = context_copiers(context);
    return env_failed(env) ? NULL
                           : blob_open_with(env, path, (FileAccess){context->options.map_files, copiers});
}

uint64_t context_seed(const tj_context *context) {
    return (uint64_t)array_int(context->random->array, 0);
}

void tj_seed(tj_context *context, uint64_t seed) {
    if (!context_ok(context)) return;
    if (context->recording) {
        env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                 "tj_seed cannot be recorded: call it before the function");
        return;
    }
    Array *state = array_from(&context->env, TJ_UINT64, 1, (int64_t[]){2}, (uint64_t[]){seed, 0});
    if (state) array_release(tensor_exchange(context->random, state));
    context->module_count = 0;
}

/* ---- Errors */

Env *context_env(tj_context *context) {
    return &context->env;
}

bool context_ok(const tj_context *context) {
    return context && !env_failed(&context->env);
}

bool context_is_recording(const tj_context *context) {
    return context && context->recording;
}

const tj_error *tj_context_error(const tj_context *context) {
    static const tj_error no_context = {TJ_ERROR_MEMORY, "out of memory: there is no context"};
    if (!context) return &no_context;
    return context_ok(context) ? NULL : &context->env.error;
}

void tj_clear_error(tj_context *context) {
    /* A recording that has failed is half built, so it has to end first. */
    if (context && !context->recording) env_clear(&context->env);
}

void *context_locate(tj_context *context, const char *place) {
    if (place && !context->op_scope) env_locate(&context->env, "%s", place);
    return NULL;
}

tj_tensor *tj_fail_at(const char *place, tj_context *context, tj_status status, const char *format, ...) {
    if (!context_ok(context)) return NULL;
    va_list arguments;
    va_start(arguments, format);
    env_vfail(&context->env, status ? status : TJ_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return context_locate(context, place);
}

void context_log(tj_context *context, tj_log_level level, const char *format, ...) {
    if (!context->options.log) return;
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    context->options.log(context->options.log_user, level, line);
}

/* ---- Scopes */

void *context_adopt(tj_context *context, void *object) {
    return shared_keep_if(!object || VEC_PUSH(&context->arena, &context->owned, object), object);
}

Arena *context_arena(tj_context *context) {
    return context_ok(context) ? context_adopt(context, arena_object_new(&context->env, sizeof(Arena)))
                               : NULL;
}

const char *context_string(tj_context *context, const char *string) {
    Arena *arena = context_arena(context);
    return arena ? arena_string(arena, string) : NULL;
}

tj_scope tj_scope_begin(tj_context *context) {
    return (tj_scope){context, context ? (size_t)context->owned.count : 0};
}

tj_tensor *tj_scope_end(tj_scope scope, tj_tensor *keep) {
    tj_context *context = scope.context;
    if (!context) return NULL;
    tensor_retain(keep);
    while (context->owned.count > context->scope_floor && (size_t)context->owned.count > scope.mark)
        shared_release(context->owned.at[--context->owned.count]);
    return keep ? context_adopt(keep->context, keep) : NULL;
}

Enclosure enclosure_begin(tj_context *context) {
    Enclosure enclosure = {tj_scope_begin(context), context->scope_floor, context->autocast.floor};
    context->autocast.floor = context->autocast.depth;
    context->scope_floor = context->owned.count;
    return enclosure;
}

tj_tensor *enclosure_end(Enclosure enclosure, tj_tensor *keep) {
    tj_context *context = enclosure.scope.context;
    context->scope_floor = enclosure.outer_floor;
    context->autocast.depth = context->autocast.floor;
    context->autocast.floor = enclosure.outer_autocast_floor;
    return tj_scope_end(enclosure.scope, keep);
}

tj_tensor *run_callback(const char *place, tj_module *module, tj_forward forward, tj_tensor *input) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    if (!forward || !input)
        return tj_fail_at(place, context, TJ_ERROR_ARGUMENT, "the %s is NULL", input ? "callback" : "input");
    if (context->callback_depth == MAX_CALLBACK_DEPTH)
        return tj_fail_at(place, context, TJ_ERROR_LIMIT, "callbacks nest more than %d deep",
                          MAX_CALLBACK_DEPTH);
    Enclosure enclosure = enclosure_begin(context);
    context->callback_depth++;
    tj_tensor *output = forward(module, input);
    context->callback_depth--;
    if (!output) tj_fail_at(place, context, TJ_ERROR_ARGUMENT, "the callback returned NULL");
    return enclosure_end(enclosure, context_ok(context) ? output : NULL);
}
