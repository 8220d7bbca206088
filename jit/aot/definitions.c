/* What the files in runtime/ take from C, so that no offset, number or message is spelled in both. A field
 * `size` of the record `array` is read with @array.size, set with @array.size.set, and lies at
 * @array.size.at. A constant is a function without arguments. All of these are inlined. */
#include "jit/aot/driver.h"
#include "jit/cpu/target.h"
#include "jit/memory.h"

#include "aot_runtime.h"

#include <inttypes.h>
#include <string.h>

/* One call of an object. It lies on the stack of the entry point. Host and target agree on its layout. */
typedef struct AotFrame {
    tj_aot_call *call;
    int64_t status, threads;
    int64_t *sizes;
    const char *weights;
    /* The parts of the workspace. */
    void **pointers;
    char *planned, *shares, *scratch, *unused;
    int64_t planned_bytes, thread_bytes;
    /* The step that is being shared among threads, and the check that one of them has failed. */
    void *step;
    int64_t grain;
    const void *failed;
} AotFrame;

typedef struct Field {
    const char *name;
    size_t offset;
    const char *type; /* NULL for an array */
} Field;

#define FIELD(record, Record, field, type) {#record "." #field, offsetof(Record, field), type}
#define CALL(field, type) FIELD(call, tj_aot_call, field, type)
#define ARRAY(field, type) FIELD(array, tj_aot_array, field, type)
#define PORT(field, type) FIELD(port, tj_aot_port, field, type)
#define FRAME(field, type) FIELD(frame, AotFrame, field, type)
#define HEADER(field) FIELD(header, WeightsHeader, field, "i64")

static const Field fields[] = {
    CALL(struct_size, "i64"),
    CALL(weights, "ptr"),
    CALL(weights_size, "i64"),
    CALL(inputs, "ptr"),
    CALL(outputs, "ptr"),
    CALL(input_count, "i32"),
    CALL(output_count, "i32"),
    CALL(workspace, "ptr"),
    CALL(workspace_size, "i64"),
    CALL(workspace_needed, "i64"),
    CALL(threads, "i32"),
    CALL(parallel_for, "ptr"),
    CALL(parallel_user, "ptr"),
    CALL(cancel, "ptr"),
    CALL(message, NULL),
    ARRAY(data, "ptr"),
    ARRAY(size, "i64"),
    ARRAY(shape, NULL),
    ARRAY(needed, "i64"),
    PORT(name, "ptr"),
    PORT(type, "ptr"),
    PORT(element_size, "i64"),
    PORT(rank, "i32"),
    PORT(is_state, "i32"),
    FRAME(call, "ptr"),
    FRAME(status, "i64"),
    FRAME(threads, "i64"),
    FRAME(sizes, "ptr"),
    FRAME(weights, "ptr"),
    FRAME(pointers, "ptr"),
    FRAME(planned, "ptr"),
    FRAME(shares, "ptr"),
    FRAME(scratch, "ptr"),
    FRAME(unused, "ptr"),
    FRAME(planned_bytes, "i64"),
    FRAME(thread_bytes, "i64"),
    FRAME(step, "ptr"),
    FRAME(grain, "i64"),
    FRAME(failed, "ptr"),
    HEADER(magic),
    HEADER(version),
    HEADER(size),
    HEADER(digest),
};

static void define_field(Text *code, const Field *field) {
    const char *name = field->name, *type = field->type;
    text_format(code,
                "define internal ptr @%s.at(ptr %%record) alwaysinline {\n"
                "  %%at = getelementptr i8, ptr %%record, i64 %zu\n"
                "  ret ptr %%at\n}\n",
                name, field->offset);
    if (!type) return;
    text_format(code,
                "define internal %s @%s(ptr %%record) alwaysinline {\n"
                "  %%at = call ptr @%s.at(ptr %%record)\n"
                "  %%value = load %s, ptr %%at\n"
                "  ret %s %%value\n}\n",
                type, name, name, type, type);
    text_format(code,
                "define internal void @%s.set(ptr %%record, %s %%value) alwaysinline {\n"
                "  %%at = call ptr @%s.at(ptr %%record)\n"
                "  store %s %%value, ptr %%at\n"
                "  ret void\n}\n",
                name, type, name, type);
}

static void define_constants(Driver *d) {
    const AotBuild *build = d->build;
    const X86Features *features = &build->level->features;
    uint64_t magic;
    memcpy(&magic, build->weights.header.magic, sizeof magic);
    const struct {
        const char *name;
        uint64_t value;
    } constants[] = {
        {"CALL_BYTES", sizeof(tj_aot_call)},
        {"MESSAGE_BYTES", sizeof((tj_aot_call *)NULL)->message},
        {"ARRAY_BYTES", sizeof(tj_aot_array)},
        {"HEADER_BYTES", sizeof(WeightsHeader)},
        {"MAX_THREADS", TJ_AOT_MAX_THREADS},
        {"MAX_ELEMENTS", MAX_ELEMENTS},
        {"GRAINS_A_THREAD", GRAINS_A_THREAD},
        {"WEIGHTS_ALIGNMENT", TJ_AOT_WEIGHTS_ALIGNMENT},
        {"BUFFER_ALIGNMENT", BUFFER_ALIGNMENT},
        {"BUFFER_PAGE", BUFFER_PAGE},
        {"BUFFER_STAGGER", BUFFER_STAGGER},
        {"SHARE_BYTES", SHARE_BYTES},
        {"INPUT_COUNT", (uint64_t)build->program->inputs.count},
        {"OUTPUT_COUNT", (uint64_t)build->program->outputs.count},
        {"RANDOM_INPUT", (uint64_t)build->random_input},
        {"BUFFER_COUNT", (uint64_t)build->program->buffers.count},
        {"TABLE_BYTES", build->workspace.tables},
        {"OVERHEAD_BYTES", build->workspace.overhead},
        {"WEIGHTS_MAGIC", magic},
        {"WEIGHTS_VERSION", build->weights.header.version},
        {"WEIGHTS_BYTES", build->weights.header.size},
        {"WEIGHTS_DIGEST", build->weights.header.digest},
        {"BASIC_FEATURES", features->basic},
        {"STRUCTURED_FEATURES", features->structured},
        {"EXTENDED_FEATURES", features->extended},
        {"SAVED_REGISTERS", features->saved_registers},
    };
    for (int i = 0; i < COUNT_OF(constants); i++)
        text_format(&d->code, "define internal i64 @%s() alwaysinline { ret i64 %" PRId64 " }\n",
                    constants[i].name, (int64_t)constants[i].value);
    text_format(&d->code, "%%Frame = type [%zu x i64]\n%%Sizes = type [%d x i64]\n",
                sizeof(AotFrame) / sizeof(int64_t), build->program->slots.count);
}

/* Each becomes @fail.NAME(frame, wrong, ...), which takes an argument for each conversion of its format.
 * Names from the model only ever fill a %s. */
static const struct {
    const char *name;
    tj_aot_status status;
    const char *format;
} failures[] = {
    {"count", TJ_AOT_ERROR_ARGUMENT, "the number of %ss is %lld, but must be %lld"},
    {"threads", TJ_AOT_ERROR_ARGUMENT, "the number of threads is %lld, but must be from 0 to %lld"},
    {"no_arrays", TJ_AOT_ERROR_ARGUMENT, "the %ss are NULL"},
    {"extent", TJ_AOT_ERROR_ARGUMENT, "input \"%s\" must be %s, but its axis %lld is %lld and not %lld"},
    {"negative", TJ_AOT_ERROR_ARGUMENT, "\"%s\" must be %s, but its axis %lld is %lld"},
    {"short_input", TJ_AOT_ERROR_ARGUMENT, "input \"%s\" is %s and so takes %lld bytes, but has %lld"},
    {"no_random", TJ_AOT_ERROR_ARGUMENT,
     "input \"%s\" has no data, so every call would draw the same numbers: give the uint64 pair {seed, 0} to "
     "the first call, and each call's \"%s.next\" to the next"},
    {"unaligned", TJ_AOT_ERROR_ARGUMENT, "%s: the data is not aligned to %lld bytes"},
    {"overlap", TJ_AOT_ERROR_ARGUMENT, "\"%s\" overlaps %s"},
    {"divisor", TJ_AOT_ERROR_ARGUMENT, "a size is divided by %lld"},
    {"overflow", TJ_AOT_ERROR_LIMIT, "a size overflows 64 bits"},
    {"elements", TJ_AOT_ERROR_LIMIT, "a tensor of %lld elements is past the limit of 2^40"},
    {"small_output", TJ_AOT_ERROR_ROOM, "output \"%s\" is %s and so needs %lld bytes, but has %lld"},
    {"small_workspace", TJ_AOT_ERROR_ROOM, "the workspace needs %lld bytes, but has %lld"},
    {"no_weights", TJ_AOT_ERROR_WEIGHTS,
     "the weights are missing, or are not a file that `tracejit compile` wrote"},
    {"other_weights", TJ_AOT_ERROR_WEIGHTS,
     "the weights belong to another object: their digest is %016llx, and not %016llx"},
    {"weights_size", TJ_AOT_ERROR_WEIGHTS, "the weights have %lld bytes, and not %lld"},
    {"damaged_weights", TJ_AOT_ERROR_WEIGHTS, "the weights are damaged: they do not match their digest"},
    {"processor", TJ_AOT_ERROR_PROCESSOR, "the object is for %s, which this processor cannot run"},
    {"cancelled", TJ_AOT_ERROR_CANCELLED, "the call was cancelled"},
};

static void define_failures(Driver *d) {
    for (int i = 0; i < COUNT_OF(failures); i++) {
        Label values = {0};
        int count = 0;
        for (const char *at = failures[i].format; (at = strchr(at, '%')); at++)
            label_append(&values, ", %s %%value.%d", at[1] == 's' ? "ptr" : "i64", count++);
        text_format(&d->code,
                    "define internal void @fail.%s(ptr %%frame, i1 %%wrong%s) alwaysinline {\n"
                    "  br i1 %%wrong, label %%fail, label %%done\n"
                    "fail:\n"
                    "  call void (ptr, i64, ptr, ...) @fail(ptr %%frame, i64 %d, ptr %s%s)\n"
                    "  br label %%done\n"
                    "done:\n"
                    "  ret void\n}\n",
                    failures[i].name, values.text, failures[i].status,
                    driver_string(d, failures[i].format).text, values.text);
    }
}

static void define_words(Driver *d) {
    const char *const words[][2] = {{"nothing", ""},
                                    {"input", "input"},
                                    {"output", "output"},
                                    {"weights", "the weights"},
                                    {"workspace", "the workspace"},
                                    {"another_array", "an input or another output"},
                                    {"target", d->build->level->name},
                                    {"plain", "%s"},
                                    {"relation", "%s (%lld %s %lld does not hold)"}};
    for (int i = 0; i < COUNT_OF(words); i++)
        text_format(&d->code, "@words.%s = private alias i8, ptr %s\n", words[i][0],
                    driver_string(d, words[i][1]).text);
}

void driver_write_runtime(Driver *d) {
    for (int i = 0; i < COUNT_OF(fields); i++)
        define_field(&d->code, &fields[i]);
    define_constants(d);
    define_failures(d);
    define_words(d);
    text_append(&d->code, call_ll, sizeof call_ll);
    text_append(&d->code, sizes_ll, sizeof sizes_ll);
    text_append(&d->code, steps_ll, sizeof steps_ll);
    text_append(&d->code, weights_ll, sizeof weights_ll);
    if (d->build->level->features.basic)
        text_append(&d->code, x86_ll, sizeof x86_ll);
    else
        text_put(&d->code, "define internal i1 @processor.suffices() { ret i1 true }\n");
}
