/* A thousand damaged copies of each kind of model, loaded as a user would. Those that load all the same are
 * lowered to kernels. Where a format has checksums, a second thousand has them made right. */
#include "tests/onnx/model_text.h"
#include "tests/script/contexts.h"
#include "tests/serialize/samples.h"
#include "tests/serialize/sealing.h"

#include <string.h>
#include <tracejit.h>

typedef struct Trial {
    Blob *(*seal)(Env *env, Blob *damaged); /* may be NULL; takes the blob over */
    bool needs_input;
    bool keeps_its_answer; /* a copy that loads is an unchanged Affine of make_archives.py */
} Trial;

static bool loads(Env *env, const Blob *blob, const Trial *trial) {
    tj_context *context = tj_context_new(.threads = 1, .cache_folder = "", .allocator = env->allocator,
                                         .device = trial->keeps_its_answer ? TJ_REFERENCE : TJ_CPU);
    tj_tensor *x = tj_from_data(context, TJ_FLOAT32, TJ_LIST(1, 2), ((const float[]){1, 1}));
    tj_function *function =
        tj_load_memory(context, blob->bytes, blob->size, .inputs = trial->needs_input ? x : NULL);
    if (!function) {
        assert_true(tj_context_error(context)->message[0]);
    } else if (trial->keeps_its_answer) {
        assert_elements(elements(context, tj_call(function, x)), 0, 13, 27);
    } else {
        tj_function_listing(function, TJ_LISTING_KERNELS);
    }
    const tj_error *error = tj_context_error(context);
    if (error && error->status == TJ_ERROR_INTERNAL) fail_msg("%s", error->message);
    tj_context_free(context);
    return function;
}

/* Takes the blob over. Gives how many copies loaded. */
static int load_damaged_copies(Env *env, Blob *whole, Trial trial) {
    TestRandom random = {whole->size};
    int loaded = 0;
    for (int i = -1; i < DAMAGED_COPIES; i++) {
        bool is_whole = i < 0;
        Blob *blob =
            is_whole ? blob_copy(env, whole->bytes, whole->size) : damaged_copy(env, whole, &random, i);
        if (trial.seal) blob = trial.seal(env, blob);
        if (is_whole)
            assert_true(loads(env, blob, &trial));
        else
            loaded += loads(env, blob, &trial);
        blob_release(blob);
    }
    blob_release(whole);
    return loaded;
}

/* Without survivors, the damage would have reached nothing past the reader. */
#define assert_some_load(count) assert_in_range(count, 10, DAMAGED_COPIES - 300)

static Blob *sealed_tjm(Env *env, Blob *damaged) {
    (void)env;
    seal_tjm(damaged);
    return damaged;
}

static void tjm_files(void **state) {
    assert_int_equal(load_damaged_copies(*state, open_sample(*state, "version1.tjm"), (Trial){0}), 0);
    assert_some_load(load_damaged_copies(*state, open_sample(*state, "version1.tjm"), (Trial){sealed_tjm}));
}

static void tjir_files(void **state) {
    assert_some_load(load_damaged_copies(*state, open_sample(*state, "version1.tjir"), (Trial){0}));
}

static void onnx_files(void **state) {
    Blob *blob = onnx_from_text(
        *state, 18,
        "function local.F a -> b { LeakyRelu a -> b alpha=@slope ; } ; input x f32[n,1,4] ; input c bool[] ;"
        " weight w f32[2,1,3] 1,2,3,4,5,6 ; Conv x,w -> a pads=[1,1] ; local.F a -> b slope=0.5 ;"
        " If c -> d then_branch={ MaxPool b -> e kernel_shape=[1] ; output e ; } else_branch={ Softmax b -> "
        "f ;"
        " output f ; } ; Size x -> n ; Loop n,c,d -> y,all body={ input i i64[] ; input go bool[] ; input v ;"
        " Add v,v -> u ; output go ; output u ; output u ; } ; weight shape i64[2] 0,-1 ; Reshape y,shape -> "
        "z ;"
        " output z ; output all ;");
    assert_some_load(load_damaged_copies(*state, blob, (Trial){0}));
}

static Blob *zipped(Env *env, Blob *bundle) {
    Blob *zip = zip_of_bundle(env, bundle);
    blob_release(bundle);
    return zip;
}

static void torchscript_archives(void **state) {
    Env *env = *state;
    Blob *archive = blob_open(env, TEST_SOURCE_FOLDER "/script/archives/scripted.pt");
    assert_some_load(
        load_damaged_copies(env, bundle_of_zip(env, archive), (Trial){zipped, .needs_input = true}));
    /* A changed byte is noticed, or else lies where nothing reads it. */
    assert_some_load(
        load_damaged_copies(env, archive, (Trial){.needs_input = true, .keeps_its_answer = true}));
}

static void exported_archives(void **state) {
    Env *env = *state;
    Blob *archive = blob_open(env, TEST_SOURCE_FOLDER "/script/archives/exported.pt2");
    assert_some_load(load_damaged_copies(env, bundle_of_zip(env, archive), (Trial){zipped}));
    assert_some_load(load_damaged_copies(env, archive, (Trial){.keeps_its_answer = true}));
    AUTO_RELEASE Blob *steps = blob_open(env, TEST_SOURCE_FOLDER "/script/archives/steps.pt2");
    assert_some_load(load_damaged_copies(env, bundle_of_zip(env, steps), (Trial){zipped}));
}

static void script_files(void **state) {
    static const char text[] = "class Net(nn.Module):\n"
                               "    def __init__(self):\n"
                               "        super().__init__()\n"
                               "        self.scale = nn.Parameter(torch.ones(2))\n"
                               "    def forward(self, x: Tensor) -> Tuple[Tensor, int]:\n"
                               "        rows = [x[:, i] * 1.5 for i in range(2)]\n"
                               "        sizes = {'rows': len(rows), f'{1}': 3 // 2}\n"
                               "        if x.sum() > 0:\n"
                               "            x = x + self.scale\n"
                               "        return torch.stack(rows, dim=1) - x, sizes['rows']\n";
    assert_some_load(
        load_damaged_copies(*state, blob_copy(*state, text, strlen(text)), (Trial){.needs_input = true}));
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(tjm_files),         ENV_TEST(tjir_files),
                                       ENV_TEST(onnx_files),        ENV_TEST(torchscript_archives),
                                       ENV_TEST(exported_archives), ENV_TEST(script_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
