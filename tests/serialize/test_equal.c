/* Comparing models: each kind of difference is found and named. */
#include "tests/serialize/samples.h"

#include <string.h>

static const char original[] = "property k = \"v\" "
                               "graph f(%x: f32[n], %c: bool[], parameter %w: f32[1]) { "
                               "%a = sub(%x, %w) at \"a.c:1\" "
                               "%b = if(%c) then { %e = elu(%a) {alpha = 0.5} yield %e } else { yield %a } "
                               "return %b as y } "
                               "parameter w: f32[1] alias v = [0.0]";

static void differences_are_named(void **state) {
    Env *env = *state;
    static const struct {
        const char *old, *new;
        Sameness needed;
        const char *words;
    } cases[] = {
        {"sub", "add", SAME_STRUCTURE, "node 0 (sub): op \"sub\" against \"add\""},
        {"%x, %w", "%w, %x", SAME_STRUCTURE, "node 0 (sub): the inputs differ at place 0"},
        {"0.5", "0.25", SAME_STRUCTURE, "node 2 (elu): attribute alpha differs"},
        {"yield %a", "yield %x", SAME_STRUCTURE, "node 1 (if): the block results differ at place 0"},
        {"f32[n]", "f32[m]", SAME_STRUCTURE, "input 0 (x): type f32[n] against f32[m]"},
        {"return %b", "return %a", SAME_STRUCTURE, "the graph: the outputs differ at place 0"},
        {"return", "%d = neg(%b) return", SAME_STRUCTURE, "node 3 (neg): only the second graph has it"},
        {"[0.0]", "[-0.0]", SAME_STRUCTURE, "weight 0 (w): the data differs"},
        {"= [0.0]", "", SAME_STRUCTURE, "weight 0 (w): only one has data"},
        {"alias v", "", SAME_STRUCTURE, "weight 0 (w): 1 aliases against 0"},
        {"a.c:1", "a.c:2", SAME_LABELS, "node 0 (sub): place \"a.c:1\" against \"a.c:2\""},
        {"as y", "as z", SAME_LABELS, "output 0 (y): name \"y\" against \"z\""},
        {"\"v\"", "\"u\"", SAME_LABELS, "property 0 (k): value \"v\" against \"u\""},
    };
    Model *model = model_from_text(env, original);
    assert_ok(env, model);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Text text = {.env = env}, difference = {.env = env};
        const char *place = strstr(original, cases[i].old);
        text_format(&text, "%.*s%s%s", (int)(place - original), original, cases[i].new,
                    place + strlen(cases[i].old));
        Model *changed = model_from_text(env, text_string(&text));
        assert_ok(env, changed);
        assert_false(models_equal(env, model, changed, SAME_LABELS, &difference));
        assert_string_equal(text_string(&difference), cases[i].words);
        assert_int_equal(models_equal(env, model, changed, SAME_STRUCTURE, NULL),
                         cases[i].needed == SAME_LABELS);
        model_free(changed);
        text_free(&text);
        text_free(&difference);
    }
    model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(differences_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
