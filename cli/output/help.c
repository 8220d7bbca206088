/* Writes the tables of commands and options as help, as a manual page and as completion for bash. */
#include "cli/output/help.h"

#include <string.h>
#include <tracejit.h>

enum { PAGE_WIDTH = 100, HELP_COLUMN = 32 };

static const char purpose[] = "trace, check, save, compile and train tensor programs";

static const char about_models[] =
    "MODEL is a name from `tracejit zoo` or a file (.tjm, .tjir, .onnx, .pt, .pt2), "
    "which is recognised by its content.";

static const char about_statuses[] =
    "The exit status is 0 when done, 1 when a check fails, 2 for wrong usage or "
    "bad input, and 130 when training is interrupted.";

static const char about_cache[] = "TRACEJIT_CACHE_DIR names the folder in which compiled kernels are kept.";

/* Continues a line that has reached `indent`, breaking it between words. */
static void print_wrapped(FILE *stream, const char *text, int indent) {
    Words words = split(text, ' ');
    int column = indent;
    for (int i = 0; i < words.count; i++) {
        if (i > 0 && column + 1 + (int)strlen(words.items[i]) > PAGE_WIDTH)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        else if (i > 0)
            column += fprintf(stream, " ");
        column += fprintf(stream, "%s", words.items[i]);
    }
    (void)fputc('\n', stream);
}

static const char *option_spelling(const Option *option) {
    const char *letter = option->letter ? formatted("-%c, ", option->letter) : "";
    return formatted("%s--%s%s%s", letter, option->name, option->value ? " " : "",
                     option->value ? option->value : "");
}

static const char *option_help(const Option *option) {
    return option->preset ? formatted("%s (default: %s)", option->help, option->preset) : option->help;
}

void print_overview(FILE *stream) {
    (void)fprintf(stream, "tracejit: %s\n\nUsage: tracejit COMMAND [ARGUMENT...]\n\nCommands:\n", purpose);
    for (const Command *const *command = commands; *command; command++)
        (void)fprintf(stream, "  %-11s%s\n", (*command)->name, (*command)->summary);
    (void)fputs("\nExamples:\n", stream);
    for (const Command *const *command = commands; *command; command++)
        (void)fprintf(stream, "  tracejit %s\n", split((*command)->examples, '\n').items[0]);
    (void)fputc('\n', stream);
    print_wrapped(stream,
                  formatted("%s %s %s `tracejit COMMAND --help` lists a command's options, and `tracejit "
                            "--version` gives the version.",
                            about_models, about_statuses, about_cache),
                  0);
}

void print_command_help(const Command *command) {
    printf("tracejit %s: %s\n\n", command->name, command->summary);
    printf("Usage: tracejit %s %s%s[OPTION...]\n", command->name, command->operands,
           *command->operands ? " " : "");
    Words paragraphs = split(command->details, '\n');
    for (int i = 0; i < paragraphs.count; i++) {
        putchar('\n');
        print_wrapped(stdout, paragraphs.items[i], 0);
    }
    puts("\nOptions:");
    for (const OptionId *id = command->options; *id; id++) {
        const Option *option = option_row(*id);
        int column = printf("  %s%s", option->letter ? "" : "    ", option_spelling(option));
        if (column + 2 > HELP_COLUMN) column = printf("\n") - 1;
        printf("%*s", HELP_COLUMN - column, "");
        print_wrapped(stdout, option_help(option), HELP_COLUMN);
    }
    puts("\nExamples:");
    Words examples = split(command->examples, '\n');
    for (int i = 0; i < examples.count; i++)
        printf("  tracejit %s\n", examples.items[i]);
}

/* One line of roff: a request, or "", and then text that is taken literally. */
static void print_roff(const char *request, const char *text) {
    printf("%s\\&", request);
    for (; *text; text++)
        if (*text == '-')
            printf("\\-");
        else if (*text == '\\')
            printf("\\e");
        else
            putchar(*text);
    putchar('\n');
}

static void print_command_roff(const Command *command) {
    print_roff(".SS ", formatted("tracejit %s %s", command->name, command->operands));
    Words paragraphs = split(command->details, '\n'), examples = split(command->examples, '\n');
    for (int i = 0; i < paragraphs.count; i++)
        print_roff(i ? ".PP\n" : "", paragraphs.items[i]);
    for (const OptionId *id = command->options; *id; id++) {
        print_roff(".TP\n.B ", option_spelling(option_row(*id)));
        print_roff("", option_help(option_row(*id)));
    }
    puts(".PP\n.EX");
    for (int i = 0; i < examples.count; i++)
        print_roff("", formatted("tracejit %s", examples.items[i]));
    puts(".EE");
}

void print_manual_page(void) {
    printf(".TH TRACEJIT 1 \"\" \"tracejit %s\"\n.SH NAME\ntracejit \\- %s\n", tj_version(), purpose);
    puts(".SH SYNOPSIS\n.B tracejit\n.I COMMAND\n.RI [ ARGUMENT ...]");
    print_roff(".SH DESCRIPTION\n", about_models);
    puts("Results go to standard output; progress and errors go to standard error.\n.SH COMMANDS");
    for (const Command *const *command = commands; *command; command++)
        print_command_roff(*command);
    print_roff(".SH EXIT STATUS\n", about_statuses);
    print_roff(".SH ENVIRONMENT\n", about_cache);
}

/* The shell's statement that completes an option's value. */
static const char *value_completion(const Option *option) {
    if (ends_with(option->value, "FILE") || ends_with(option->value, "DIR")) return ":";
    if (option->kind != KIND_CHOICE) return "compopt +o default 2>/dev/null";
    char *choices = formatted("%s", option->value);
    for (char *bar = choices; (bar = strchr(bar, '|'));)
        *bar = ' ';
    return formatted("words='%s'", choices);
}

static void print_command_completion(const Command *command) {
    const char *names = "--help";
    printf("    %s)\n        case $previous in\n", command->name);
    for (const OptionId *id = command->options; *id; id++) {
        const Option *option = option_row(*id);
        names = formatted("%s --%s", names, option->name);
        if (option->value)
            printf("        --%s%s) %s ;;\n", option->name,
                   option->letter ? formatted(" | -%c", option->letter) : "", value_completion(option));
    }
    printf("        *) if [[ $word == -* ]]; then words='%s'; ", names);
    if (strstr(command->operands, "MODEL"))
        printf("else words=$(\"$1\" zoo | cut -d' ' -f1) files=1; ");
    else if (strstr(command->operands, "COMMAND"))
        printf("else words=$commands; ");
    puts("fi ;;\n        esac\n        ;;");
}

void print_bash_completion(void) {
    printf("# Completion of tracejit for bash.\n_tracejit() {\n    local commands='");
    for (const Command *const *command = commands; *command; command++)
        printf("%s%s", (*command)->name, command[1] ? " " : "'\n");
    puts("    local word=$2 previous=$3 words='' files=''\n"
         "    ((COMP_CWORD > 1)) || words=\"$commands --help --version\"\n"
         "    ((COMP_CWORD == 1)) || case ${COMP_WORDS[1]} in");
    for (const Command *const *command = commands; *command; command++)
        print_command_completion(*command);
    puts("    esac\n"
         "    [[ ! $files ]] || compopt -o filenames 2>/dev/null\n"
         "    mapfile -t COMPREPLY < <(compgen ${files:+-f} -W \"$words\" -- \"$word\")\n"
         "}\n"
         "complete -o default -F _tracejit tracejit");
}
