#include "io/storage/input.h"

#include <inttypes.h>

#include "base/location.h"
#include "io/storage/identity.h"

#define PAUSE_SLICE_NS (20 * MILLISECOND)
/* A limited stream that falls behind, or was idle, may catch up by this much. */
#define BURST_NS (50 * MILLISECOND)
#define FIRST_RETRY_NS (50 * MILLISECOND)
enum { MAX_ATTEMPTS = 8, LIMITED_READS_A_SECOND = 200 };

struct file_input {
    struct input input;
    const char *path;
    int fd;
    struct stored_file *listed;
};

int input_check_stop(const struct input *input, struct error *err)
{
    return input->context.stop && *input->context.stop ? fail(err, ECANCELED, "%m") : 0;
}

int input_pause(const struct input *input, int64_t ns, struct error *err)
{
    for (int64_t end = now_ns() + ns; (ns = end - now_ns()) > 0;) {
        TRY(input_check_stop(input, err));
        usleep((useconds_t)(MIN(ns, PAUSE_SLICE_NS) / 1000 + 1));
    }
    return 0;
}

static int pay(struct input *input, uint64_t bytes, uint64_t limit, struct error *err)
{
    struct input_meter *meter = input->context.meter;
    int64_t before = meter->paid_until, after;
    do
        after = MAX(before, now_ns() - BURST_NS) + (int64_t)(bytes * SECOND / limit);
    while (!atomic_compare_exchange_weak(&meter->paid_until, &before, after));
    while (meter->limit == limit && now_ns() < after)
        TRY(input_pause(input, MIN(after - now_ns(), PAUSE_SLICE_NS), err));
    return 0;
}

ssize_t input_read(struct input *input, uint8_t *out, size_t length, struct error *err)
{
    struct input_meter *meter = input->context.meter;
    uint64_t limit = meter ? meter->limit : 0;
    TRY(input_check_stop(input, err));
    ssize_t got = input->read(
        input, out, limit ? MIN(length, MAX(limit / LIMITED_READS_A_SECOND, KIB)) : length, err);
    if (got <= 0)
        return got;
    input->offset += (uint64_t)got;
    if (meter)
        meter->bytes += (uint64_t)got;
    if (limit)
        TRY(pay(input, (uint64_t)got, limit, err));
    return got;
}

static ssize_t try_file(struct file_input *file, uint8_t *out, size_t length, struct error *err)
{
    struct input *input = &file->input;
    if (file->fd < 0)
        file->fd = fileset_open(input->context.set, file->path, err);
    TRY(file->fd);
    ssize_t got = pread(file->fd, out, length, (off_t)input->offset);
    if (got > 0 && identity_holds(file->listed, file->fd))
        return got;
    if (got < 0)
        error_set(err, errno, "cannot read at byte %" PRIu64 ": %m", input->offset);
    else
        error_set(err, ENODATA,
                  "cut short or replaced since it was listed at %" PRIu64
                  " bytes; restore it, or create the stream again",
                  input->size);
    close(file->fd);
    file->fd = -1;
    return error_result(err);
}

static ssize_t read_file(struct input *input, uint8_t *out, size_t length, struct error *err)
{
    if (input->offset >= input->size)
        return 0;
    for (unsigned attempt = 1;; attempt++) {
        ssize_t got = try_file(CONTAINER_OF(input, struct file_input, input), out,
                               MIN(length, input->size - input->offset), err);
        if (got > 0 || attempt == MAX_ATTEMPTS || got == -EPERM ||
            (input->context.impatient && (got == -EACCES || got == -ENOENT)))
            return got;
        TRY(input_pause(input, FIRST_RETRY_NS << (attempt - 1), err));
    }
}

static void close_file(struct input *input)
{
    struct file_input *file = CONTAINER_OF(input, struct file_input, input);
    close_fd(&file->fd);
    free(file);
}

int input_open(const struct input_context *context, uint32_t file, struct input **out,
               struct error *err)
{
    const struct fileset *set = context->set;
    const char *location = set->paths.items[file];
    if (!location_is_local(location))
        return (location_is_url(location) ? remote_open : command_open)(context, file, out, err);
    struct file_input *input = malloc(sizeof *input);
    if (!input)
        return fail_memory(err);
    *input = (struct file_input){ { read_file, close_file, *context, set->files[file].size, 0 },
                                  location,
                                  -1,
                                  &set->files[file] };
    *out = &input->input;
    return 0;
}
