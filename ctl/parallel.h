/* Runs one function on every core, and waits for them all. */
#pragma once
#include <pthread.h>
#include <sched.h>

#include "base/util.h"

static inline void run_on_all_cores(void *(*work)(void *), void *argument)
{
    pthread_t helpers[255];
    cpu_set_t cores;
    size_t wanted = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1,
           started = 0;
    while (started < MIN(wanted - 1, COUNT_OF(helpers)) &&
           pthread_create(&helpers[started], NULL, work, argument) == 0)
        started++;
    work(argument);
    while (started)
        pthread_join(helpers[--started], NULL);
}
