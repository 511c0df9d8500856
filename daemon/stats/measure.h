/* Gathers what readers, workers and trainers have timed into each job's model of its supply. */
#pragma once
#include "daemon/render/render.h"
#include "echo/tune/supply.h"

struct job;
struct stream;

struct stream_meter {
    struct work work;
    uint64_t echoes, rereads, redecodes;

    int64_t updated_at;
    struct average read, stages[WORK_KINDS], single_decode; /* seconds for one sample */
    struct average union_ratio, reread, redecode;
    struct average read_rate, byte_rate;
    double slowest_read; /* of a sequential source, fading */
};

void stream_meter_add_work(struct stream *stream, const struct work *work);
void stream_meter_add_echo(struct stream_meter *meter, bool reread, bool redecoded);
/* For when memory or settings have changed, so that past misses predict nothing. */
void stream_meter_forget_misses(struct stream_meter *meter);

/* Brings the averages of the stream and its jobs up to date. */
void measure_update(struct stream *stream, int64_t now);
/* The source's seconds for one sample, within the read limit. */
double measure_read_seconds(const struct stream *stream);
struct supply measure_supply(const struct job *job, int64_t now);
