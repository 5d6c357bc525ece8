/* Messages on their way to gpuwitness. Posting never waits, so a slow or dead reader cannot hold up the job. */
#include "parts.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOST_WAITING_BYTES = 32 << 20, HEADER_BYTES = 8 };

static int line = -1;
static struct stat identity;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct message *first, **last = &first;
static size_t waiting_bytes, sent_bytes;

bool open_outbox(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    if (length >= sizeof address.sun_path) return false;
    memcpy(address.sun_path + 1, name, length); /* the leading zero makes it abstract */
    line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (line < 0 || fstat(line, &identity)) return false;
    if (!connect(line, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length)) return true;
    close_outbox();
    return false;
}

/* The job may have closed our descriptor and opened something else under its number. */
static bool is_ours(void) {
    struct stat now;
    return !fstat(line, &now) && now.st_dev == identity.st_dev && now.st_ino == identity.st_ino;
}

void close_outbox(void) {
    if (is_ours()) close(line);
    line = -1;
}

struct message *new_message(enum message_kind kind, size_t size) {
    struct message *message = malloc(sizeof *message + size);
    if (message) *message = (struct message){.kind = kind, .size = size};
    return message;
}

/* Takes the message over. Only records are ever turned away, and the count of them still gets through. */
bool post(struct message *message) {
    pthread_mutex_lock(&lock);
    bool fits = (message->kind != WORK && message->kind != CALLS) || waiting_bytes < MOST_WAITING_BYTES;
    if (fits) *last = message, last = &message->next, waiting_bytes += message->size;
    pthread_mutex_unlock(&lock);
    if (!fits) free(message);
    return fits;
}

void say(enum message_kind kind, const void *body, size_t size) {
    struct message *message = new_message(kind, size);
    if (message) memcpy(message->body, body, size), post(message);
}

bool outbox_has_room(void) {
    pthread_mutex_lock(&lock);
    bool has_room = waiting_bytes < MOST_WAITING_BYTES;
    pthread_mutex_unlock(&lock);
    return has_room;
}

/* The message that is being sent, once any that is `done` has been dropped. */
static struct message *next_after(struct message *done) {
    pthread_mutex_lock(&lock);
    if (done && !(first = done->next)) last = &first;
    waiting_bytes -= done ? done->size : 0;
    struct message *next = first;
    pthread_mutex_unlock(&lock);
    free(done);
    return next;
}

/* For one thread at a time. False if nobody will ever read. */
bool deliver(int64_t patience_ns) {
    int64_t deadline_ns = monotonic_ns() + patience_ns;
    for (struct message *message = next_after(NULL); message && monotonic_ns() < deadline_ns;) {
        if (!is_ours()) return false;
        size_t left = HEADER_BYTES + message->size - sent_bytes;
        ssize_t sent = send(line, (char *)&message->kind + sent_bytes, left, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EAGAIN && errno != EINTR) return false;
        if (sent < 0) poll(&(struct pollfd){line, POLLOUT, 0}, 1, 10);
        else if ((size_t)sent < left) sent_bytes += sent;
        else sent_bytes = 0, message = next_after(message);
    }
    return true;
}
