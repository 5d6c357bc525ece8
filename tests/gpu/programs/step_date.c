/* Preload it, and the date seems STEP_SECONDS later once the file STEP_FILE exists. The machine's stays as it is. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now), error = errno;
    if (clock == CLOCK_REALTIME && !access(getenv("STEP_FILE"), F_OK)) now->tv_sec += atol(getenv("STEP_SECONDS"));
    return errno = error, result;
}
