/* The tables of commands and options, written out for people and for their shell. */
#pragma once

#include "cli/command.h"

#include <stdio.h>

void print_overview(FILE *stream);
void print_command_help(const Command *command);
void print_manual_page(void);
void print_bash_completion(void);
