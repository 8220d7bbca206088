/* Reads a command line against the table of options. */
#include "cli/options.h"

#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const Option rows[OPTION_COUNT] = {
#define ROW(kind, field, ...) [OPTION_##field] = {kind, offsetof(Options, field), __VA_ARGS__},
#define FLAG(field, name, letter, help) ROW(KIND_FLAG, field, name, letter, NULL, NULL, help)
#define TEXT(field, name, letter, value, help) ROW(KIND_TEXT, field, name, letter, value, NULL, help)
#define LIST(field, name, letter, value, help) ROW(KIND_LIST, field, name, letter, value, NULL, help)
#define CHOICE(field, name, choices, preset, help) ROW(KIND_CHOICE, field, name, 0, choices, preset, help)
#define INTEGER(field, name, value, least, most, preset, help) \
    ROW(KIND_INTEGER, field, name, 0, value, preset, help, (double)(least), (double)(most))
#define REAL(field, name, value, least, most, preset, help) \
    ROW(KIND_REAL, field, name, 0, value, preset, help, least, most)
#include "cli/options.def"
};

const Option *option_row(OptionId id) {
    return &rows[id];
}

static bool is_choice(const Option *option, const char *value) {
    Words choices = split(option->value, '|');
    for (int i = 0; i < choices.count; i++)
        if (strcmp(choices.items[i], value) == 0) return true;
    return false;
}

static bool store(Options *options, const Option *option, const char *value, int most_words) {
    void *field = (char *)options + option->offset;
    Words *list = field;
    int64_t *integer = field;
    double *real = field;
    switch (option->kind) {
    case KIND_FLAG: return *(bool *)field = true;
    case KIND_LIST:
        if (!list->items) list->items = NEW(const char *, most_words);
        list->items[list->count++] = value;
        return true;
    case KIND_INTEGER:
        if (parse_integer(value, integer) && (double)*integer >= option->least &&
            (double)*integer <= option->most)
            return true;
        return fail("--%s takes a whole number from %.0f to %.0f, not \"%s\"", option->name, option->least,
                    option->most, value);
    case KIND_REAL:
        if (parse_real(value, real) && *real >= option->least && *real <= option->most) return true;
        return fail("--%s takes a number from %g to %g, not \"%s\"", option->name, option->least,
                    option->most, value);
    case KIND_CHOICE:
        if (!is_choice(option, value))
            return fail("--%s takes %s, not \"%s\"", option->name, option->value, value);
        break;
    case KIND_TEXT: break;
    }
    *(const char **)field = value;
    return true;
}

bool option_set(Options *options, OptionId id, const char *value) {
    options->given[id] = true;
    return store(options, &rows[id], value, 0);
}

static const char *real_text(double number) {
    const char *brief = formatted("%g", number);
    return strtod(brief, NULL) == number ? brief : formatted("%.17g", number);
}

const char *option_text(const Options *options, OptionId id) {
    const void *field = (const char *)options + rows[id].offset;
    if (!options->given[id] && !rows[id].preset) return "";
    switch (rows[id].kind) {
    case KIND_FLAG: return "on";
    case KIND_INTEGER: return formatted("%" PRId64, *(const int64_t *)field);
    case KIND_REAL: return real_text(*(const double *)field);
    default: return *(const char *const *)field;
    }
}

/* The option that "--name[=VALUE]" or "-l[VALUE]" spells. Sets `value` to what is attached, or NULL. */
static OptionId find_option(const char *command, const OptionId *accepted, const char *word,
                            const char **value) {
    bool is_long = word[1] == '-';
    int length = is_long ? (int)strcspn(word, "=") : 2;
    const char *name = formatted("%.*s", length - 2, word + 2);
    *value = word[length] ? word + length + is_long : NULL;

    Words names = {NEW(const char *, OPTION_COUNT), 0};
    for (; *accepted; accepted++) {
        const Option *option = &rows[*accepted];
        if (is_long ? strcmp(option->name, name) == 0 : option->letter == word[1]) return *accepted;
        names.items[names.count++] = option->name;
    }
    fail("%s has no option %.*s%s; see `tracejit %s --help`", command, is_long ? length : (int)strlen(word),
         word, suggestion(is_long ? name : word + 1, "--", names), command);
    return NO_OPTION;
}

bool options_parse(Options *options, const char *command, const OptionId *accepted, Words arguments) {
    *options = (Options){.operands.items = NEW(const char *, arguments.count)};
    for (const OptionId *id = accepted; *id; id++)
        if (rows[*id].preset && !store(options, &rows[*id], rows[*id].preset, 0)) return false;

    bool only_operands = false;
    for (int i = 0; i < arguments.count; i++) {
        const char *word = arguments.items[i], *value;
        if (only_operands || word[0] != '-' || word[1] == '\0') {
            options->operands.items[options->operands.count++] = word;
            continue;
        }
        if ((only_operands = strcmp(word, "--") == 0)) continue;

        OptionId id = find_option(command, accepted, word, &value);
        if (!id) return false;
        const Option *option = &rows[id];
        if (option->kind == KIND_FLAG && value) return fail("--%s takes no value", option->name);
        if (option->kind != KIND_FLAG && !value && i + 1 < arguments.count) value = arguments.items[++i];
        if (option->kind != KIND_FLAG && (!value || !*value))
            return fail("--%s needs a value: %s", option->name, option->value);
        if (!store(options, option, value, arguments.count)) return false;
        options->given[id] = true;
    }
    return true;
}
