/* The lexer and the parser: the trees that they make, their messages, and their limits. */
#include "script/syntax/ast.h"
#include "support/file.h"
#include "tests/testing.h"

#include <glob.h>
#include <string.h>

static Unit *parse(Arena *arena, const char *text) {
    return parse_unit(arena, source_text_new(arena, "t.py", text, strlen(text)));
}

/* As an S-expression. */
static void show(Text *text, const Expr *expr) {
    static const char *const heads[] = {
        [EXPR_ATTRIBUTE] = ".", [EXPR_SUBSCRIPT] = "[]",   [EXPR_SLICE] = ":",     [EXPR_CALL] = "call",
        [EXPR_KEYWORD] = "=",   [EXPR_STARRED] = "*",      [EXPR_OPERATOR] = "",   [EXPR_AND] = "and",
        [EXPR_OR] = "or",       [EXPR_CONDITIONAL] = "if", [EXPR_TUPLE] = "tuple", [EXPR_LIST] = "list",
        [EXPR_DICT] = "dict"};
    switch (expr->kind) {
    case EXPR_NONE: text_put(text, "None"); return;
    case EXPR_INT: text_format(text, "%lld", (long long)expr->integer); return;
    case EXPR_FLOAT: text_format(text, "%gf", expr->real); return;
    case EXPR_STRING: text_format(text, "'%s'", expr->text); return;
    case EXPR_NAME: text_put(text, expr->text); return;
    default: text_format(text, "(%s%s", heads[expr->kind], expr->text ? expr->text : "");
    }
    const Expr *parts[] = {expr->condition, expr->left, expr->right};
    for (int i = 0; i < COUNT_OF(parts) + expr->items.count; i++) {
        const Expr *part = i < COUNT_OF(parts) ? parts[i] : expr->items.at[i - COUNT_OF(parts)];
        if (!part) continue;
        text_put(text, " ");
        show(text, part);
    }
    text_put(text, ")");
}

static void expressions_have_pythons_precedence(void **state) {
    static const char *const cases[][2] = {
        {"a + b * c - d", "(sub (add a (mul b c)) d)"},
        {"-a ** -b ** c", "(neg (pow a (neg (pow b c))))"},
        {"a | b ^ c & d << 1", "(__or__ a (__xor__ b (__and__ c (__lshift__ d 1))))"},
        {"not a < b <= c or d and e", "(or (__not__ (and (lt a b) (le b c))) (and d e))"},
        {"a not in b", "(__not__ (__contains__ b a))"},
        {"a is not None", "(__isnot__ a None)"},
        {"a if b else c if d else e", "(if b a (if d c e))"},
        {"a.b(c, *d, e=1)[1:, ::2]",
         "([] (call (.b a) c (* d) (=e 1)) (tuple (: 1 None None) (: None None 2)))"},
        {"(a), (b,), [], {1: 2,}", "(tuple a (tuple b) (list) (dict 1 2))"},
        {"0x1f, 0b11, 1_000, 2., .5e1, 1e-3", "(tuple 31 3 1000 2f 5f 0.001f)"},
        {"-9223372036854775808", "-9223372036854775808"},
        {"'a\\x41\\101' r'\\n' \"\"\"\\u00e9\"\"\"", "'aAA\\n\xc3\xa9'"},
        {"f'{{{a + 1}!'", "(format '{}{}{}' '{' (add a 1) '!')"},
        {"(a +  # why\n  b) \\\n * c", "(mul (add a b) c)"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Arena arena = {.env = *state};
        Text shown = {.env = *state};
        Unit *unit = parse(&arena, arena_format(&arena, "x = %s", cases[i][0]));
        assert_ok(*state, unit);
        show(&shown, unit_definition(unit, "x")->value);
        assert_string_equal(text_string(&shown), cases[i][1]);
        text_free(&shown);
        arena_free(&arena);
    }
}

static const char sample[] = "import torch.nn as nn\r\n"
                             "from typing import (List, Tuple as Pair,)\n"
                             "class A(nn.Module):\n"
                             "\t'''Words.'''\n"
                             "\t__annotations__[\"0\"] = B\n"
                             "\tdef f(self, x, y=2):\n"
                             "\t\t# type: (Tensor, int) -> float\n"
                             "\t\tunused = 1; kept = [f'{i}' for i in x if i]\n"
                             "\t\twhile y:\n"
                             "\t\t\ty -= kept[0]\n"
                             "\t\treturn x\n"
                             "if __name__ == '__main__':\n"
                             "    try: pass\n";

static void definitions_are_found(void **state) {
    Arena arena = {.env = *state};
    Unit *unit = parse(&arena, sample);
    assert_ok(*state, unit);
    assert_string_equal(unit_definition(unit, "nn")->import, "torch.nn");
    assert_string_equal(unit_definition(unit, "Pair")->import, "typing.Tuple");
    const ClassDef *class_def = unit_definition(unit, "A")->class_def;
    assert_string_equal(expr_last_name(class_field(class_def, "0")->type), "B");
    const FunctionDef *method = class_method(class_def, "f");
    assert_string_equal(expr_last_name(method->parameters.at[2].type), "int");
    assert_string_equal(expr_last_name(method->result_type), "float");
    const Local *unused = &method->locals.at[3], *kept = &method->locals.at[4];
    assert_string_equal(kept->name, "kept");
    assert_true(unused->last_read < method->body.at[0]->end);
    assert_int_equal(kept->last_read, method->body.at[2]->end);
    arena_free(&arena);
}

static void an_error_shows_its_line_and_column(void **state) {
    Env *env = *state;
    Arena arena = {.env = env};
    assert_null(parse(&arena, "def f(x):\n    return '\xc3\xa9' +* 2\n"));
    assert_string_equal(env->error.message, "the script does not compile\n"
                                            "        return '\xc3\xa9' +* 2\n"
                                            "                    ^\n"
                                            "t.py:2:17: expected an expression, not '*'");
    assert_error(env, TJ_ERROR_FORMAT, "t.py");
    arena_free(&arena);
}

static void nesting_is_limited(void **state) {
    static const char *const repeated[] = {"(", "-", "not ", "1 + ", "2 ** ", "a.", "a if a else ", "a < "};
    for (int i = 0; i < COUNT_OF(repeated); i++) {
        Arena arena = {.env = *state};
        Text text = {.env = *state};
        text_put(&text, "x = ");
        for (int j = 0; j < 5000; j++)
            text_put(&text, repeated[i]);
        text_put(&text, "a");
        assert_null(parse(&arena, text_string(&text)));
        assert_error(*state, TJ_ERROR_LIMIT, "at most 100 deep");
        text_free(&text);
        arena_free(&arena);
    }
}

static void cut_text_parses_or_names_a_place(void **state) {
    Env *env = *state;
    for (size_t length = 0; length < sizeof sample; length++) {
        Arena arena = {.env = env};
        if (!parse_unit(&arena, source_text_new(&arena, "t.py", sample, length))) {
            assert_non_null(strstr(env->error.message, "^\nt.py:"));
            env_clear(env);
        }
        arena_free(&arena);
    }
}

/* The ops are parsed one by one as they are called, so this is what finds a mistake in any of them. */
static void the_whole_library_parses(void **state) {
    glob_t found;
    assert_int_equal(glob(TEST_SOURCE_FOLDER "/../script/library/{,ops/}*.script", GLOB_BRACE, NULL, &found),
                     0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        Arena arena = {.env = *state};
        Blob *blob = blob_open(*state, found.gl_pathv[i]);
        assert_ok(*state, parse_unit(&arena, source_text_new(&arena, found.gl_pathv[i],
                                                             (const char *)blob->bytes, blob->size)));
        blob_release(blob);
        arena_free(&arena);
    }
    globfree(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(expressions_have_pythons_precedence), ENV_TEST(definitions_are_found),
        ENV_TEST(an_error_shows_its_line_and_column),  ENV_TEST(nesting_is_limited),
        ENV_TEST(cut_text_parses_or_names_a_place),    ENV_TEST(the_whole_library_parses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
