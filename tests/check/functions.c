/* The helpers of functions.h. */
#include "tests/check/functions.h"

#include "tests/graphs.h"
#include "tracer/core/tracer.h"

static CountingAllocator counts;

int check_test_setup(void **state) {
    counts = (CountingAllocator){0};
    *state = tj_context_new(.allocator = counting_allocator(&counts), .threads = 1);
    return *state ? 0 : -1;
}

int check_test_teardown(void **state) {
    bool failed = tj_context_error(*state) != NULL;
    if (failed) print_error("left behind: %s\n", tj_context_error(*state)->message);
    tj_context_free(*state);
    return failed || counts.live != 0 ? -1 : 0;
}

tj_function *function_of_text(tj_context *context, const char *text) {
    Text file = {.env = context_env(context)};
    text_format(&file, "tjir 1\n%s", text);
    tj_function *function = tj_load_memory(context, file.bytes, file.length);
    text_free(&file);
    return function;
}

tj_tensor *tensor_of_text(tj_context *context, const char *text) {
    Array *array = parsed_array(&(Env){0}, text);
    tj_tensor *tensor = tensor_from_array(context, array);
    array_release(array);
    return tensor;
}

void check_passed(tj_context *context, const tj_check_report *report, const char *file, int line) {
    check_ok(context_env(context), report != NULL, file, line);
    if (report && report->passed) return;
    print_error("%s\n", report ? report->message : "");
    _fail(file, line);
}
