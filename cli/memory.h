/* Zeroed memory and strings that last until the command exits, which it does if they cannot be had. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))

void *allocate(size_t count, size_t size);
#define NEW(Type, count) ((Type *)allocate(count, sizeof(Type)))

char *formatted(const char *format, ...) PRINTF_LIKE(1, 2);
char *vformatted(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

/* For memory from elsewhere: gives it back, or exits if it is NULL. */
void *or_exit(void *memory);
