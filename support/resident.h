/* Giving memory that is no longer in use back to the system. Neither call changes what any address holds, so
 * both are safe while other threads, or the host program, use the same heap and libraries. */
#pragma once

/* The free pages of malloc's heaps, which it would keep for later. */
void heap_drop_free_pages(void);
/* The read-only pages of the loaded library that holds this address. They come back from its file when they
 * are next read. */
void library_drop_pages(const void *address);
