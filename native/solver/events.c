/* Sends a sensory event to the recipe that runs this solver. See docs/reference/file-formats.md. */
#include "solver/ship.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT = 1, MOST_INGREDIENTS = 1024, LONGEST_TEXT = 1024, ANSWER_SECONDS = 30 };
static const struct timespec POLL_INTERVAL = {.tv_nsec = 5000000};
static const char *const ANSWERS[] = {[LONGSHIP_ACCEPTED] = "ACCEPTED",
                                      [LONGSHIP_QUEUED] = "QUEUED",
                                      [LONGSHIP_ALREADY_RECEIVED] = "ALREADY_RECEIVED",
                                      [LONGSHIP_LIMIT_MET] = "LIMIT_MET",
                                      [LONGSHIP_ENDED] = "ENDED"};

typedef struct {
    const char *event, *const *names, *id, *task;
    const double *values;
    int count;
    unsigned long long sequence;
    char draft[80], file[80], answer[80];
} event_file;

static bool is_text(const char *text) {
    return text && *text && strnlen(text, LONGEST_TEXT + 1) <= LONGEST_TEXT;
}

static longship_status check(const event_file *sent) {
    if (!is_text(sent->event) || (sent->id && !is_text(sent->id)))
        return ls_error(LONGSHIP_FIELD_ERROR, "an event's name and its id take 1 to %d bytes",
                        LONGEST_TEXT);
    if (sent->count < 0 || sent->count > MOST_INGREDIENTS ||
        (sent->count && !(sent->names && sent->values)))
        return ls_error(LONGSHIP_FIELD_ERROR, "%s: give 0 to %d ingredients, with names and values",
                        sent->event, MOST_INGREDIENTS);
    for (int i = 0; i < sent->count; i++) {
        if (!is_text(sent->names[i]))
            return ls_error(LONGSHIP_FIELD_ERROR, "%s: an ingredient's name takes 1 to %d bytes",
                            sent->event, LONGEST_TEXT);
        for (int j = 0; j < i; j++)
            if (!strcmp(sent->names[i], sent->names[j]))
                return ls_error(LONGSHIP_FIELD_ERROR, "%s: the ingredient %s is given twice",
                                sent->event, sent->names[i]);
    }
    return LONGSHIP_OK;
}

static void put_text(FILE *file, const char *before, const char *text) {
    fprintf(file, "%s%s", before, text ? "\"" : "null");
    for (const unsigned char *c = (const unsigned char *)text; c && *c; c++)
        if (*c < ' ' || *c == '"' || *c == '\\')
            fprintf(file, "\\u%04x", *c);
        else
            fputc(*c, file);
    if (text) fputc('"', file);
}

/* A whole number gets no point, so it suits an int too. Only its text is looked at, because
 * comparing a NaN would trap in a solver that has asked for that. */
static void put_number(FILE *file, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.17g", value);
    const char *infinity = *text == '-' ? "-Infinity" : "Infinity";
    fprintf(file, ":%s", strstr(text, "nan") ? "NaN" : strstr(text, "inf") ? infinity : text);
}

static bool put_event(FILE *file, const event_file *sent) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* the solver's may have a comma */
    if (!plain) return false;
    locale_t own = uselocale(plain);
    fprintf(file, "{\"format\":%d,\"verb\":\"fire\",\"sequence\":%llu", FORMAT, sent->sequence);
    put_text(file, ",\"subject\":", sent->event);
    put_text(file, ",\"task\":", sent->task);
    put_text(file, ",\"correlation_id\":", sent->id);
    fputs(",\"values\":{", file);
    for (int i = 0; i < sent->count; i++) {
        put_text(file, i ? "," : "", sent->names[i]);
        put_number(file, sent->values[i]);
    }
    fputs("}}", file);
    uselocale(own);
    freelocale(plain);
    return !fflush(file) && !ferror(file) && !fsync(fileno(file));
}

static bool name_files(event_file *sent) {
    struct timespec now;
    unsigned long long nonce; /* ranks on other machines may send in the same nanosecond */
    if (clock_gettime(CLOCK_REALTIME, &now) || getentropy(&nonce, sizeof nonce)) return false;
    char stem[64];
    snprintf(stem, sizeof stem, "%011lld%09ld-%016llx", (long long)now.tv_sec, now.tv_nsec, nonce);
    snprintf(sent->draft, sizeof sent->draft, ".%s", stem);
    snprintf(sent->file, sizeof sent->file, "%s.json", stem);
    snprintf(sent->answer, sizeof sent->answer, "%s.answer", stem);
    return true;
}

/* 0, or why it could not. */
static int write_event(int inbox, event_file *sent) {
    if (!name_files(sent)) return errno;
    int draft = openat(inbox, sent->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (draft < 0) return errno;
    FILE *file = fdopen(draft, "w");
    int error = file && put_event(file, sent) ? 0 : errno;
    if ((file ? fclose(file) : close(draft)) && !error) error = errno;
    if (!error && renameat(inbox, sent->draft, inbox, sent->file)) error = errno;
    if (error)
        unlinkat(inbox, sent->draft, 0);
    else
        fsync(inbox);
    return error;
}

static time_t seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static longship_status await_answer(int inbox, const event_file *sent, longship_answer *answer) {
    int file;
    time_t deadline = seconds() + ANSWER_SECONDS;
    while ((file = openat(inbox, sent->answer, O_RDONLY | O_CLOEXEC)) < 0 && seconds() < deadline) {
        nanosleep(&POLL_INTERVAL, NULL);
        /* NFS remembers that a file was absent, until its folder is opened again. */
        close(openat(inbox, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    }
    *answer = LONGSHIP_QUEUED;
    if (file < 0) return LONGSHIP_OK;
    char word[LS_PACKET_BYTES / 2] = "";
    ssize_t length = read(file, word, sizeof word - 1);
    close(file);
    unlinkat(inbox, sent->answer, 0);
    if (length <= 0) return LONGSHIP_OK;
    for (size_t i = 0; i < sizeof ANSWERS / sizeof *ANSWERS; i++)
        if (!strcmp(word, ANSWERS[i])) return *answer = (longship_answer)i, LONGSHIP_OK;
    return ls_error(LONGSHIP_FIELD_ERROR, "%s", word);
}

longship_status longship_fire(const char *event, const char *const *names, const double *values,
                              int count, const char *id, longship_answer *answer) {
    static _Atomic unsigned long long sent_before;
    event_file sent = {.event = event, .names = names, .values = values, .count = count, .id = id};
    if (check(&sent)) return LONGSHIP_FIELD_ERROR;
    const char *run = getenv("LONGSHIP_WORKFLOW_DIR");
    if (!run || !*run)
        return ls_error(LONGSHIP_PLAN_ERROR,
                        "%s has nowhere to go, as this solver is no task of a workflow with a "
                        "recipe. Run it as an interaction of one.",
                        event);
    sent.task = getenv("LONGSHIP_WORKFLOW_TASK");
    sent.sequence = sent_before++;
    char folder[PATH_MAX + 8];
    snprintf(folder, sizeof folder, "%s/events", run);
    int inbox = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = inbox < 0 ? errno : write_event(inbox, &sent);
    longship_answer received = LONGSHIP_QUEUED;
    longship_status status =
        error ? ls_error(LONGSHIP_PLAN_ERROR, "%s was not sent: cannot write to %s: %s", event,
                         folder, strerror(error))
              : await_answer(inbox, &sent, &received);
    if (inbox >= 0) close(inbox);
    if (!status && answer) *answer = received;
    return status;
}
