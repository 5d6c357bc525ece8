/* The library that the CUDA driver loads into each process of a job under `gpuwitness run --kernels`.
 * Whatever goes wrong, it prints nothing, says why to gpuwitness, and leaves the job to run on. */
#include "parts.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PERIOD_NS (100 * MS)
#define LAST_WORDS_NS (1000 * MS)
enum { UUID_BYTES = 16, MOST_DEVICES = 64 };

static struct cupti cupti, first_api;
static pid_t owner; /* a forked child must make no CUPTI call, and take none of our locks */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static bool is_recording, has_named_devices;
static _Atomic bool is_ending, has_ended;

static void hang_up(enum ending ending, const char *detail) {
    char body[128] = {ending};
    strncpy(body + 1, detail, sizeof body - 2);
    say(ENDING, body, 1 + strlen(body + 1));
    stop_marks();
    deliver(LAST_WORDS_NS);
    close_outbox();
}

/* Records number the GPUs as this process does. We are loaded before the driver can say which is which. */
static bool name_devices(void) {
    static int (*get_uuid)(char *, int);
    char uuids[MOST_DEVICES][UUID_BYTES];
    int count = 0;
    if (!get_uuid && !(get_uuid = driver_function("cuDeviceGetUuid"))) return false;
    while (count < MOST_DEVICES && !get_uuid(uuids[count], count)) count++;
    if (count) say(DEVICES, uuids, count * UUID_BYTES);
    return count;
}

/* From the first of these variables that is set. Nothing else of the environment leaves the process. */
static void say_rank(const char *list) {
    char *names = strdup(list ? list : ""), *rest = names, *name, *value = NULL, *end;
    while (!(value && *value) && (name = strsep(&rest, ":"))) value = getenv(name);
    free(names);
    if (!value || !*value) return;
    int64_t rank = strtoll(value, &end, 10);
    if (!*end && rank >= 0 && rank <= INT32_MAX) say(RANK, &rank, sizeof rank);
}

static void say_progress(void) {
    has_named_devices = has_named_devices || name_devices();
    struct progress progress = progress_of_records();
    post_marks(&progress);
    say(PROGRESS, &progress, sizeof progress);
}

/* It waits for a flush that is under way, but not for ever: the job comes first. */
static void end(enum ending ending) {
    struct timespec deadline;
    if (has_ended || getpid() != owner) return;
    is_ending = true;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    if (pthread_mutex_timedlock(&turn, &deadline)) return;
    if (is_recording) {
        bool may_flush = !has_other_subscribers();
        is_recording = false;
        stop_records(may_flush);
        unsubscribe();
        say_progress();
        hang_up(ending == EXITED && !may_flush ? EXITED_UNFLUSHED : ending, "");
        has_ended = true;
    }
    pthread_mutex_unlock(&turn);
}

static void at_exit(void) { end(EXITED); }
static void give_way(void) { end(GAVE_WAY); }

/* So that a process that is killed, or leaves by _exit, loses only its last records. */
static void *flush_regularly(void *unused) {
    for (bool is_heard = true; is_heard && !is_ending;) {
        nanosleep(&(struct timespec){0, PERIOD_NS}, NULL);
        pthread_mutex_lock(&turn);
        if (is_recording) {
            if (!has_other_subscribers()) cupti.flush(0);
            say_progress();
            is_heard = deliver(PERIOD_NS);
        }
        pthread_mutex_unlock(&turn);
    }
    end(EXITED); /* if nobody listens, the job need not pay for records */
    return NULL;
}

static void start_thread(void) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all); /* the job's signals are for its own threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, flush_regularly, NULL)) {
        pthread_setname_np(thread, "gpuw-kernels");
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void ignore(void) {}

/* To subscribe is the way to ask. To stay subscribed would lock the job's own profiler out. */
static bool has_another_client(void) {
    void *subscriber;
    int result = cupti.subscribe(&subscriber, ignore, NULL);
    if (!result) cupti.unsubscribe(subscriber);
    return result == SECOND_SUBSCRIBER;
}

static int start_by_either_api(void) {
    int result = start_records(&cupti);
    if (!result || !is_subscribed()) return result;
    unsubscribe();
    cupti = first_api;
    return has_another_client() ? SECOND_SUBSCRIBER : start_records(&cupti);
}

static void in_forked_child(void) { close_outbox(), stop_marks(); }

static void start(void) {
    const char *address = getenv("GPUWITNESS_KERNELS"), *error = "an unknown error";
    void *library;
    int result;
    if (!address || !open_outbox(address)) return;
    pthread_atfork(NULL, NULL, in_forked_child);
    say_rank(getenv("GPUWITNESS_KERNELS_RANK"));
    if (!(library = find_cupti(&first_api))) {
        hang_up(NO_CUPTI, "");
        return;
    }
    cupti = first_api;
    if (!subscribe_among_others(library, &cupti) && has_another_client()) {
        hang_up(TAKEN, "");
    } else if (!call_before_other_clients(library, give_way)) {
        unsubscribe();
        hang_up(CANNOT_GIVE_WAY, "");
    } else if ((result = start_by_either_api())) {
        cupti.describe(result, &error);
        hang_up(result == SECOND_SUBSCRIBER ? TAKEN : REFUSED, error);
    } else {
        owner = getpid(), is_recording = true;
        atexit(at_exit);
        start_thread();
    }
}

EXPORTED int InitializeInjection(void) {
    static _Atomic int calls;
    if (!calls++) start();
    return 1;
}
