// Linked into each instrumented library and program. gcov writes its counters only in exit(), which a
// process that a signal ends never reaches.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void __gcov_dump(void);
void __gcov_reset(void);

// For a process that counts each of its graphs apart.
void patchkit_write_counters(void) {
    __gcov_dump();
    __gcov_reset();
}

static const int endings[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM, SIGTRAP};
static struct sigaction previous[NSIG];
static const char * stem;
static char pending[4096]; // this file exists until the counters are written

static void dump(int number) {
    signal(SIGALRM, SIG_DFL);
    alarm(2); // if the signal came from inside malloc, the dump would wait for its lock for ever
    __gcov_dump();
    alarm(0);
    unlink(pending);
    sigaction(number, &previous[number], NULL); // it may be another library's copy of this handler
    raise(number);
}

static void note_pending(void) {
    snprintf(pending, sizeof pending, "%s.%ld", stem, (long) getpid());
    close(creat(pending, 0600));
}

__attribute__((constructor)) static void start(void) {
    if (!(stem = getenv("PATCHKIT_COVERAGE_PENDING"))) {
        return;
    }
    note_pending();
    pthread_atfork(NULL, NULL, note_pending); // a child has counters of its own, and often ends with _exit
    const struct sigaction action = {.sa_handler = dump};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        sigaction(endings[i], &action, &previous[endings[i]]);
    }
}

__attribute__((destructor)) static void finish(void) {
    unlink(pending);
}
