/* The real NVRTC makes cubins of the kernels, for sm_80 and sm_90. It needs no GPU. With --thorough, those of
 * every model of the zoo, for sm_90. */
#include "ir/passes/autodiff.h"
#include "jit/cuda/nvrtc.h"
#include "jit/jit.h"
#include "support/map.h"
#include "tests/cli/command.h"
#include "tests/cuda/gpu.h"
#include "tests/ops/cases.h"

#include <stdlib.h>
#include <string.h>

static const char kernel_start[] = "\nextern \"C\"";

/* The kernels of several listings, each once, after the longest of their preludes. */
typedef struct Collection {
    Arena arena;
    Map seen;
    const char *prelude;
    Text kernels;
    Nvrtc nvrtc;
} Collection;

static Collection open_collection(Env *env) {
    Collection collection = {{.env = env}, .prelude = "", .kernels.env = env};
    if (nvrtc_open(&collection.nvrtc, env, (NvrtcNeeds){90})) return collection;
    print_error("%s\n", env->error.message);
    env_clear(env);
    skip_for_want_of("NVRTC");
    return collection;
}

static void collect(Collection *collection, const char *listing) {
    const char *kernel = strstr(listing, kernel_start), *end;
    if (kernel && (size_t)(kernel - listing) > strlen(collection->prelude))
        collection->prelude = arena_substring(&collection->arena, listing, (size_t)(kernel - listing));
    for (; kernel; kernel = end) {
        end = strstr(kernel + 1, kernel_start);
        size_t length = end ? (size_t)(end - kernel) : strlen(kernel);
        if (!map_get(&collection->seen, kernel, length)) text_append(&collection->kernels, kernel, length);
        map_put(&collection->arena, &collection->seen, kernel, length, collection);
    }
}

static void compile_collection(Collection *collection, Ints architectures) {
    Env *env = collection->arena.env;
    const char *source =
        arena_format(&collection->arena, "%s%s", collection->prelude, text_string(&collection->kernels));
    assert_int_not_equal(collection->seen.count, 0);
    for (int i = 0; i < architectures.count; i++) {
        Text cubin = {.env = env};
        assert_ok(
            env, nvrtc_compile(&collection->nvrtc, source, (NvrtcOptions){(int)architectures.at[i]}, &cubin));
        assert_memory_equal(cubin.bytes, "\177ELF", 4);
        text_free(&cubin);
    }
    print_message("%zu kernels\n", collection->seen.count);
    nvrtc_close(&collection->nvrtc);
    text_free(&collection->kernels);
    arena_free(&collection->arena);
}

static void collect_model(Collection *collection, const char *model) {
    collect(collection, shell_output("tracejit print %s --device cuda --emit cuda", model));
}

static void tiles_compile_in_every_precision(void **state) {
    Collection collection = open_collection(*state);
    scratch_write("attention.tjir",
                  "tjir 1\ngraph forward(%x: bf16[4, 100, 64], %f: f32[40, 16], %i: i64[70], %u: f32[70]) {\n"
                  "  %y = attention(%x, %x, %x) {alpha = 0.125}  %z = attention(%f, %f, %f) {alpha = 1}\n"
                  "  %s = scatter(%u, %i, %u) {mode = \"add\"}\n  return %y, %z, %s\n}\n");
    collect_model(&collection, "attention.tjir");
    collect_model(&collection, "mnist");
    compile_collection(&collection, INTS(80, 90));
}

/* Beside a tiled product, since one listing has the preludes of both. */
static void routines_compile(void **state) {
    Collection collection = open_collection(*state);
    scratch_write("routines.tjir",
                  "tjir 1\ngraph forward(%x: f32[2, 4, 5000], %i: i64[5000], %mask: bool[2, 5000],\n"
                  "                      %most: f32[], %w: f32[64, 64]) {\n"
                  "  %a = argsort(%x) {axis = 2}  %b = argsort(%i)  %c = cumsum(%i)  %d = cumprod(%x)\n"
                  "  %e = logcumsumexp(%x)  %f = cumargmin(%x)  %g = linear_scan(%x, %x)\n"
                  "  %flat = reshape(%mask) {shape = [10000]}  %h = true_indices(%flat) {shape = [9]}\n"
                  "  %j = search_sorted(%i, %c)  %count = constant() {data = i64[] 9}\n"
                  "  %k = suppress(%x, %mask, %most, %count)  %tiled = matmul(%w, %w)\n"
                  "  return %a, %b, %d, %e, %f, %g, %h, %j, %k, %tiled\n}\n");
    collect_model(&collection, "routines.tjir");
    assert_contains(text_string(&collection.kernels), "sum_tile");
    compile_collection(&collection, INTS(80));
}

static void older_gpus_get_kernels_too(void **state) {
    Collection collection = open_collection(*state);
    collect_model(&collection, "policy --amp bf16 --sm 75");
    compile_collection(&collection, INTS(75));
}

static void half_precision_uses_the_tensor_cores(void **state) {
    Collection collection = open_collection(*state);
    nvrtc_close(&collection.nvrtc);
    assert_contains(shell_output("tracejit print policy --device cuda --amp fp16 --emit ptx --sm 90"),
                    ".target sm_90");
    assert_contains(shell_output("tracejit print mnist --device cuda --amp fp16 --emit ptx"),
                    "mma.sync.aligned.m16n8k16");
    assert_refused("does not support sm_999", "tracejit print policy --device cuda --emit ptx --sm 999");
}

/* The loader would find the builtins of an installed toolkit by itself, so this asks it which it has opened.
 */
static void nvrtc_gets_the_builtins_beside_it(void **state) {
    (void)state;
    const char *named = getenv("TRACEJIT_NVRTC");
    if (!named || !strchr(named, '/')) skip_for_want_of("a path in TRACEJIT_NVRTC");
    shell_output("mkdir unlisted && ln -s \"$(dirname \"$TRACEJIT_NVRTC\")\"/libnvrtc*.so.* unlisted");
    const char *opened = shell_output(
        "TRACEJIT_NVRTC=$PWD/unlisted/$(basename \"$TRACEJIT_NVRTC\") LD_DEBUG=libs LD_DEBUG_OUTPUT=loader "
        "tracejit print policy --device cuda --emit ptx >kernels.ptx && grep -h 'calling init.*builtins' "
        "loader.*");
    assert_contains(opened, "/unlisted/libnvrtc-builtins.so.");
    assert_contains(shell_output("cat kernels.ptx"), ".entry");
}

static void the_driver_is_declared_as_nvidia_declares_it(void **state) {
    (void)state;
    const char *compile =
        "c++ -std=c++17 -fsyntax-only -I \"${TRACEJIT_TEST_CUDA_HEADERS:-/usr/local/cuda/include}\"";
    if (shell("%s -x c++ - <<<'#include <cuda.h>'", compile).status != 0) skip_for_want_of("cuda.h");
    shell_output("%s -I '%s/..' -I '%s/../include' '%s/cuda/declarations.cpp'", compile, TEST_SOURCE_FOLDER,
                 TEST_SOURCE_FOLDER, TEST_SOURCE_FOLDER);
}

static void every_elementwise_formula_compiles(void **state) {
    Env *env = *state;
    Collection collection = open_collection(env);
    OpCases cases = op_cases_load(env);
    for (int i = 0; i < cases.all.count; i++) {
        const OpCase *op_case = &cases.all.at[i];
        const Node *node = op_case->graph->body->last;
        if (!node || !op_is(node->op, OP_ELEMENTWISE | OP_REDUCTION) || !runs_anywhere(op_case)) continue;
        Graph *graph = op_case_graph(env, op_case, false, false);
        Text listing = {.env = env};
        assert_ok(env, graph && jit_list(NULL, graph, &(CompileOptions){.cuda = true}, LIST_CUDA, &listing));
        collect(&collection, text_string(&listing));
        text_free(&listing);
        graph_free(graph);
    }
    op_cases_free(&cases);
    compile_collection(&collection, INTS(80));
}

static void collect_attention_gradient(Collection *collection) {
    Env *env = collection->arena.env;
    Graph *graph =
        parsed_graph(env, "graph g(%q: f16[8, 300, 64], %k: f16[8, 300, 64], %v: f16[8, 300, 64]) {"
                          " %y = attention(%q, %k, %v) {alpha = 0.125, causal = true} return %y }");
    Text listing = {.env = env};
    assert_ok(env, graph_differentiate(graph, NULL, true) &&
                       jit_list(NULL, graph, &(CompileOptions){.cuda = true}, LIST_CUDA, &listing));
    assert_contains(text_string(&listing), "ProductFold<true");
    collect(collection, text_string(&listing));
    text_free(&listing);
    graph_free(graph);
}

static void every_model_of_the_zoo_compiles(void **state) {
    Collection collection = open_collection(*state);
#define MODEL(name) collect_model(&collection, #name);
#include "models/zoo.def"
    collect_model(&collection, "bert --amp fp16");
    collect_attention_gradient(&collection);
    compile_collection(&collection, INTS(90));
}

int main(int count, char **arguments) {
    const struct CMUnitTest quick[] = {
        ENV_TEST(tiles_compile_in_every_precision),  ENV_TEST(routines_compile),
        ENV_TEST(older_gpus_get_kernels_too),        ENV_TEST(half_precision_uses_the_tensor_cores),
        ENV_TEST(nvrtc_gets_the_builtins_beside_it), ENV_TEST(the_driver_is_declared_as_nvidia_declares_it)};
    const struct CMUnitTest sample[] = {ENV_TEST(older_gpus_get_kernels_too)};
    const struct CMUnitTest thorough[] = {ENV_TEST(every_elementwise_formula_compiles),
                                          ENV_TEST(every_model_of_the_zoo_compiles)};
    if (count > 1 && strcmp(arguments[1], "--thorough") == 0)
        return cmocka_run_group_tests(thorough, NULL, NULL);
    if (samples_only()) return cmocka_run_group_tests(sample, NULL, NULL);
    return cmocka_run_group_tests(quick, NULL, NULL);
}
