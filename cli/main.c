/* The `tracejit` command: finds the command that is asked for, reads its options and runs it. */
#include "cli/inputs/model.h"
#include "cli/output/help.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <tracejit.h>

const Command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "cli/commands.def"
    NULL};

const Command *command_named(const char *name) {
    Words names = {NEW(const char *, COUNT_OF(commands)), 0};
    for (const Command *const *command = commands; *command; command++) {
        if (strcmp((*command)->name, name) == 0) return *command;
        names.items[names.count++] = (*command)->name;
    }
    fail("there is no command \"%s\"%s; see `tracejit --help`", name, suggestion(name, "", names));
    return NULL;
}

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static ExitStatus run_command_line(const Command *command, Words arguments) {
    for (int i = 0; i < arguments.count && strcmp(arguments.items[i], "--") != 0; i++)
        if (is_help(arguments.items[i])) {
            print_command_help(command);
            return EXIT_DONE;
        }
    Options options;
    if (!options_parse(&options, command->name, command->options, arguments)) return EXIT_BAD_INPUT;
    warn_of_idle_gpu_options(&options);
    Words operands = options.operands;
    if (operands.count < command->least_operands)
        fail("%s needs %s; see `tracejit %s --help`", command->name, command->operands, command->name);
    else if (operands.count > command->most_operands)
        fail("%s did not expect \"%s\"; see `tracejit %s --help`", command->name,
             operands.items[command->most_operands], command->name);
    else
        return command->run(&options);
    return EXIT_BAD_INPUT;
}

static ExitStatus dispatch(int argc, const char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return exit_status(fail("no command was given"));
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("tracejit %s\n", tj_version());
        return EXIT_DONE;
    }
    if (!is_help(argv[1]) && (argv[1][0] == '-' || zoo_find(argv[1]) || strpbrk(argv[1], "./")))
        return exit_status(
            fail("a command must come before \"%s\", as in `tracejit run MODEL [OPTION...]`; see "
                 "`tracejit --help`",
                 argv[1]));
    const Command *command = is_help(argv[1]) ? &help_command : command_named(argv[1]);
    return command ? run_command_line(command, (Words){argv + 2, argc - 2}) : EXIT_BAD_INPUT;
}

int main(int argc, char **argv) {
    /* A file that outgrows `ulimit -f` is then an error like a full disk, and its temporary file is removed.
     */
    (void)signal(SIGXFSZ, SIG_IGN);
    ExitStatus status = dispatch(argc, (const char **)argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = exit_status(fail("cannot write to standard output: %s", strerror(errno)));
    return (int)status;
}
