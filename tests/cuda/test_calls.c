/* What happens around the kernels: graphs, streams, device arrays, the cache, and each way to fail. */
#include "ir/rewrite.h"
#include "tests/cuda/gpu.h"

#include <pthread.h>

static const char two_kernels[] = "graph g(%x: f32[2, 3]) {\n"
                                  "  %w = constant() {data = f32[3] [1, 10, 100]}\n"
                                  "  %scaled = mul(%x, %w)\n"
                                  "  %sums = reduce_sum(%scaled) {axes = [1]}\n"
                                  "  %running = cumsum(%sums)\n"
                                  "  return %running\n}";

static Array *on_gpu(Jit *jit, Env *env, int gpu, Array *host) {
    Array *array = jit_array_to_gpu(jit, env, gpu, host);
    assert_ok(env, array);
    array_release(host);
    return array;
}

static void assert_pair_on_gpu(Env *env, const Array *array, double first, double second) {
    Array *host = jit_array_to_host(env, array);
    assert_ok(env, host);
    assert_elements(host, 0, first, second);
    array_release(host);
}

static void release_all(Array *const *arrays, int count) {
    for (int i = 0; i < count; i++)
        array_release(arrays[i]);
}

static void a_steady_call_is_one_graph_launch(void **state) {
    Env *env = *state;
    StandIn *stand_in = need_stand_in();
    Jit *jit = uncached_jit(env);
    Executable *e = compile_for_gpu(jit, env, two_kernels, (CompileOptions){0});
    Array *x = on_gpu(jit, env, 0, counting_array(env, TJ_FLOAT32, INTS(2, 3), 1)), *y = NULL;
    Array *other = on_gpu(jit, env, 0, counting_array(env, TJ_FLOAT32, INTS(2, 3), 0));
    char streams[2];
    for (int i = 0; i < 2; i++)
        assert_ok(env, e->run(e, env, &(Call){&x, &y, .stream = &streams[0], .results_on_gpu = true}));

    StandIn before = *stand_in;
    long allocations = ((CountingAllocator *)env->allocator.user)->made;
    assert_ok(env, e->run(e, env, &(Call){&x, &y, .stream = &streams[1]}));
    assert_int_equal(((CountingAllocator *)env->allocator.user)->made, allocations);
    assert_int_equal(stand_in->graph_launches, before.graph_launches + 1);
    assert_int_equal(stand_in->event_waits, before.event_waits + 1);
    assert_ptr_equal(stand_in->last_stream, &streams[1]);
    assert_int_equal(stand_in->launches + stand_in->node_updates + stand_in->calls + stand_in->uploads +
                         stand_in->downloads + stand_in->waits,
                     before.launches + before.node_updates + before.calls + before.uploads +
                         before.downloads + before.waits);
    assert_pair_on_gpu(env, y, 321, 975);

    assert_ok(env, e->run(e, env, &(Call){&other, &y}));
    assert_int_equal(stand_in->node_updates, before.node_updates + 1);
    e->destroy(e);
    jit_release(jit);
    assert_pair_on_gpu(env, y, 210, 753);
    release_all((Array *[]){x, y, other}, 3);
}

/* Each call takes the last one's result on another stream, and from the third on they update a CUDA graph.
 * Gives whether the last result is right. */
static bool calls_follow_each_other(Env *env) {
    enum { CALLS = 6, COUNT = 4096 };
    Jit *jit = uncached_jit(env);
    Executable *e = compile_for_gpu(jit, env,
                                    "graph g(%x: f32[4096]) {\n"
                                    "  %sums = cumsum(%x)  %least = reduce_min(%sums) {axes = [0]}\n"
                                    "  %y = add(%x, %least)\n  return %y\n}",
                                    (CompileOptions){0});
    void *streams[] = {gpu_stream_new(jit, env), gpu_stream_new(jit, env), NULL};
    Array *arrays[CALLS + 1];
    for (int i = 0; i <= CALLS; i++)
        arrays[i] = on_gpu(jit, env, 0, counting_array(env, TJ_FLOAT32, INTS(COUNT), 1));
    for (int i = 0; i < CALLS; i++)
        assert_ok(env, e->run(e, env, &(Call){&arrays[i], &arrays[i + 1], .stream = streams[i % 3]}));
    gpu_stream_await(jit, env, streams[(CALLS - 1) % 3]);
    Array *last = jit_array_to_host(env, arrays[CALLS]);
    assert_ok(env, last);
    /* Each call adds the first element to all, which doubles that. */
    bool is_right = true;
    for (int i = 0; i < COUNT; i++)
        is_right &= ((const float *)last->data)[i] == (float)((1 << CALLS) + i);
    array_release(last);
    release_all(arrays, COUNT_OF(arrays));
    for (int i = 0; streams[i]; i++)
        gpu_stream_free(jit, env, streams[i]);
    e->destroy(e);
    jit_release(jit);
    return is_right;
}

static void calls_on_different_streams_stay_in_order(void **state) {
    assert_true(calls_follow_each_other(*state));
}

static void the_wait_between_streams_is_needed(void **state) {
    need_stand_in()->ignores_events = true;
    assert_false(calls_follow_each_other(*state));
}

static void device_arrays_are_checked_and_need_no_alignment(void **state) {
    Env *env = *state;
    need_stand_in()->gpus = 2;
    Jit *jit = uncached_jit(env);
    Executable *e = compile_for_gpu(jit, env, two_kernels, (CompileOptions){.gpu = 1});
    Array *here = on_gpu(jit, env, 1, counting_array(env, TJ_FLOAT32, INTS(7), 0));
    Array *elsewhere = on_gpu(jit, env, 0, counting_array(env, TJ_FLOAT32, INTS(6), 0)), *y = NULL;
    float on_host[6] = {0};
    Array view = {.dtype = TJ_FLOAT32,
                  .rank = 2,
                  .shape = {2, 3},
                  .count = 6,
                  .data = on_host,
                  .device = TJ_CUDA},
          *x = &view;
    assert_false(e->run(e, env, &(Call){&x, &y}));
    assert_error(env, TJ_ERROR_ARGUMENT, "input \"x\": it is said to be on the GPU");
    view.data = elsewhere->data;
    assert_false(e->run(e, env, &(Call){&x, &y}));
    assert_error(env, TJ_ERROR_ARGUMENT, "it is on GPU 0, but the function is on GPU 1");
    view.data = (float *)here->data + 1;
    assert_ok(env, e->run(e, env, &(Call){&x, &y}));
    assert_elements(y, 0, 321, 975);
    release_all((Array *[]){here, elsewhere, y}, 3);
    e->destroy(e);
    jit_release(jit);
}

static void a_failed_check_is_reported_and_changes_no_state(void **state) {
    Env *env = *state;
    Jit *jit = uncached_jit(env);
    Executable *e = compile_for_gpu(jit, env,
                                    "graph g(%i: i64[2], buffer %total: f32[2]) {\n"
                                    "  %table = constant() {data = f32[3] [1, 10, 100]}\n"
                                    "  %picked = take(%table, %i) at \"net.c:7\"\n"
                                    "  %next = add(%total, %picked)\n"
                                    "  return buffer %next as total\n}",
                                    (CompileOptions){0});
    Array *total = on_gpu(jit, env, 0, ARRAY(env, TJ_FLOAT32, INTS(2), 0, 0));
    Array *good = ARRAY(env, TJ_INT64, INTS(2), 0, -1), *bad = ARRAY(env, TJ_INT64, INTS(2), 1, 3);
    for (int round = 1; round <= 3; round++) {
        assert_ok(env, e->run(e, env, &(Call){(Array *[]){good, total}, &total}));
        assert_false(e->run(e, env, &(Call){(Array *[]){bad, total}, &total}));
        assert_error(env, TJ_ERROR_ARGUMENT, "net.c:7: take: an index is out of range for an axis of 3");
        assert_pair_on_gpu(env, total, round, 100 * round);
    }
    release_all((Array *[]){total, good, bad}, 3);
    e->destroy(e);
    jit_release(jit);
}

/* Compiles, and calls often enough to make a graph. */
static bool compile_and_call(Env *env, const Graph *graph, const char *cache_folder, int gpu,
                             ExecutableStats *stats) {
    Jit *jit = jit_new(env, &(JitOptions){1, cache_folder});
    Executable *e =
        jit ? jit_compile(jit, env, graph_clone(env, graph), &(CompileOptions){.cuda = true, .gpu = gpu})
            : NULL;
    float elements[6] = {1, 2, 3, 4, 5, 6};
    Array view = {.dtype = TJ_FLOAT32, .rank = 2, .shape = {2, 3}, .count = 6, .data = elements}, *x = &view,
          *y = NULL;
    for (int i = 0; e && i < 2 && e->run(e, env, &(Call){&x, &y}); i++)
        assert_elements(y, 0, 321, 975);
    if (e && stats) *stats = e->stats(e);
    if (e) e->destroy(e);
    array_release(y);
    jit_release(jit);
    return !env_failed(env);
}

static void cubins_go_to_the_disk_cache(void **state) {
    Graph *graph = parsed_graph(*state, two_kernels);
    ExecutableStats first = {0}, second = {0};
    assert_ok(*state, compile_and_call(*state, graph, scratch_path("cubins").text, 0, &first));
    assert_ok(*state, compile_and_call(*state, graph, scratch_path("cubins").text, 0, &second));
    assert_int_equal(first.kernels_compiled, 2);
    assert_int_equal(second.kernels, 2);
    assert_int_equal(second.kernels_compiled, 0);
    graph_free(graph);
}

static void what_is_missing_is_named(void **state) {
    Env *env = *state;
    StandIn *stand_in = need_stand_in();
    Graph *graph = parsed_graph(env, two_kernels);
    assert_false(compile_and_call(env, graph, "", 3, NULL));
    assert_error(env, TJ_ERROR_BACKEND, "there is no GPU 3: the NVIDIA driver finds 1");
    stand_in->memory = 40;
    assert_false(compile_and_call(env, graph, "", 0, NULL));
    assert_error(env, TJ_ERROR_MEMORY, "bytes on GPU 0: the GPU is out of memory");
    stand_in->gpus = 0;
    assert_false(compile_and_call(env, graph, "", 0, NULL));
    assert_error(env, TJ_ERROR_BACKEND, "CUDA needs a GPU");
    graph_free(graph);
}

static void nvrtc_must_suit_the_driver_and_the_gpu(void **state) {
    static const struct {
        int architecture, driver, nvrtc;
        bool as_ptx;
        const char *refusal;
    } cases[] = {
        {90, 12000, 12080, false},
        {89, 12000, 12080, false},
        {120, 13000, 12040, true},
        {120, 12040, 12040, true},
        {90, 12080, 13000, .refusal = "NVRTC 13.0 is too new for the driver, which is for CUDA 12.8"},
        {120, 12020, 12040,
         .refusal = "NVRTC 12.4 does not know sm_120, and its PTX is too new for the driver"},
        {70, 13000, 13000, .refusal = "NVRTC 13.0 does not support sm_70"},
    };
    Env *env = *state;
    StandIn *stand_in = need_stand_in();
    Graph *graph = parsed_graph(env, two_kernels);
    stand_in->oldest_compiled = 75;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        stand_in->architecture = cases[i].architecture;
        stand_in->newest_compiled = cases[i].architecture == 89 ? 86 : 90;
        stand_in->driver_version = cases[i].driver;
        stand_in->nvrtc_version = cases[i].nvrtc;
        stand_in->ptx_modules = 0;
        bool done = compile_and_call(env, graph, "", 0, NULL);
        if (cases[i].refusal)
            assert_error(env, TJ_ERROR_BACKEND, cases[i].refusal);
        else
            assert_ok(env, done);
        assert_int_equal(stand_in->ptx_modules > 0, cases[i].as_ptx);
    }
    graph_free(graph);
}

static void each_refusal_of_the_driver_is_survived(void **state) {
    Env *env = *state;
    StandIn *stand_in = need_stand_in();
    Graph *graph = parsed_graph(env, two_kernels);
    for (stand_in->refused_call = 1; stand_in->calls = 0, !compile_and_call(env, graph, "", 0, NULL);
         stand_in->refused_call++) {
        assert_error(env, TJ_ERROR_MEMORY, "the GPU is out of memory");
        assert_int_equal(stand_in->live_objects, 0);
    }
    assert_true(stand_in->calls > 10 && stand_in->calls < stand_in->refused_call);
    graph_free(graph);
}

static void each_refusal_of_the_allocator_is_survived(void **state) {
    StandIn *stand_in = need_stand_in();
    Graph *graph = parsed_graph(*state, two_kernels);
    for (long refused = 1;; refused++) {
        CountingAllocator counts = {.refused_call = refused};
        Env env = {counting_allocator(&counts)};
        if (!compile_and_call(&env, graph, "", 0, NULL)) assert_error(&env, TJ_ERROR_MEMORY, "memory");
        assert_int_equal(counts.live + stand_in->live_objects, 0);
        if (counts.made < refused) break;
    }
    graph_free(graph);
}

static void *call_repeatedly(void *executable) {
    Executable *e = executable;
    Env env = {0};
    for (int i = 0; i < 200; i++) {
        float elements[6] = {(float)i, 0, 0, 0, 0, 1}, sums[2];
        Array x = {.dtype = TJ_FLOAT32, .rank = 2, .shape = {2, 3}, .count = 6, .data = elements};
        Array y = {.dtype = TJ_FLOAT32, .rank = 1, .shape = {2}, .count = 2, .data = sums};
        if (!e->run(e, &env, &(Call){&(Array *){&x}, &(Array *){&y}}) || sums[1] != (float)(i + 100))
            return NULL;
    }
    return e;
}

static void threads_share_an_executable(void **state) {
    Jit *jit = uncached_jit(*state);
    Executable *e = compile_for_gpu(jit, *state, two_kernels, (CompileOptions){0});
    pthread_t threads[4];
    void *results[COUNT_OF(threads)];
    for (int i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_repeatedly, e), 0);
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], &results[i]);
    for (int i = 0; i < COUNT_OF(threads); i++)
        assert_ptr_equal(results[i], e);
    e->destroy(e);
    jit_release(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {GPU_TEST(a_steady_call_is_one_graph_launch),
                                       GPU_TEST(calls_on_different_streams_stay_in_order),
                                       GPU_TEST(the_wait_between_streams_is_needed),
                                       GPU_TEST(nvrtc_must_suit_the_driver_and_the_gpu),
                                       GPU_TEST(device_arrays_are_checked_and_need_no_alignment),
                                       GPU_TEST(a_failed_check_is_reported_and_changes_no_state),
                                       GPU_TEST(cubins_go_to_the_disk_cache),
                                       GPU_TEST(what_is_missing_is_named),
                                       GPU_TEST(each_refusal_of_the_driver_is_survived),
                                       GPU_TEST(each_refusal_of_the_allocator_is_survived),
                                       GPU_TEST(threads_share_an_executable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
