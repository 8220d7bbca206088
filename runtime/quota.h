/* How many threads this process can keep busy. */
#pragma once

/* By its affinity, and by the CPU quotas of its control group and of all that enclose it. */
int usable_threads(void);

/* The least of those quotas, in whole threads, or INT_MAX if there is none. `process` is a folder like
 * /proc/self.
 */
int quota_threads(const char *process);
