/* `tracejit help` */
#include "cli/output/help.h"

#include <string.h>

static ExitStatus help(const Options *options) {
    if (strcmp(options->help_format, "man") == 0) {
        print_manual_page();
    } else if (strcmp(options->help_format, "bash") == 0) {
        print_bash_completion();
    } else if (options->operands.count == 0) {
        print_overview(stdout);
    } else {
        const Command *command = command_named(options->operands.items[0]);
        if (!command) return EXIT_BAD_INPUT;
        print_command_help(command);
    }
    return EXIT_DONE;
}

const Command help_command = {
    .name = "help",
    .operands = "[COMMAND]",
    .most_operands = 1,
    .summary = "describe the commands",
    .details =
        "Lists the commands, or describes one. It also writes the manual page, and a script that makes "
        "bash complete commands, options and the zoo's names.",
    .examples = "help run\n"
                "help --format man | man -l -\n"
                "help --format bash > ~/.local/share/bash-completion/completions/tracejit",
    .options = OPTIONS(OPTION_help_format),
    .run = help,
};
