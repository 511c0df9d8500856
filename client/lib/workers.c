/* What a trainer with workers of its own tells the daemon, and is told. */
#include <string.h>

#include "client/lib/internal.h"

const struct echod_use *echod_plan(const struct echod_batch *batch, uint32_t *count)
{
    const struct session *session = batch->session;
    const struct welcome_message *layout = &session->welcome;
    const uint8_t *slot = (const uint8_t *)batch->info.ids - layout->ids_offset;
    const struct echod_use *uses = (const struct echod_use *)(slot + layout->plan_offset);
    *count = 0;
    while (layout->flags & WELCOME_WORKERS && *count < layout->batch_size && uses[*count].count)
        ++*count;
    return uses;
}

int session_take_grant(struct session *session, const struct grant_message *message, int *fd)
{
    if (!session->grant.id && *fd < 0)
        return client_fail(EMFILE, "cannot take the daemon's memory: %m");
    if (!session->grant.id) {
        session->grant.id = session->ring.id;
        session->grant.fd = *fd;
        *fd = -1;
    }
    session->grant.limit_bytes = message->limit_bytes;
    session->grant.budget_bytes = message->budget_bytes;
    return 0;
}

const struct echod_grant *echod_grant(const struct echod_trainer *trainer)
{
    return &trainer->session->grant;
}

static void tell(const struct echod_trainer *trainer, const void *message, size_t bytes)
{
    if (trainer->session->fd >= 0 && !trainer->lost_at)
        wire_send(trainer->session->fd, message, bytes);
}

void echod_report_work(struct echod_trainer *trainer, const struct echod_work *work)
{
    struct work_message message = { .type = MESSAGE_WORK, .work = *work };
    tell(trainer, &message, sizeof message);
}

void echod_list_reads(struct echod_trainer *trainer, const struct echod_list *list)
{
    size_t done = 0;
    do {
        size_t left = list->count - done;
        struct list_message message = {
            .type = MESSAGE_LIST,
            .count = left < WIRE_MAX_LISTED ? (uint32_t)left : WIRE_MAX_LISTED,
            .first_read = list->first_read + done,
            .oldest_read = list->oldest_read,
            .end_step = list->end_step,
        };
        if (message.count)
            memcpy(message.reads, list->reads + done, message.count * sizeof *list->reads);
        tell(trainer, &message, sizeof message);
        done += message.count;
    } while (done < list->count);
}

uint64_t echod_list_id(const struct echod_trainer *trainer)
{
    return trainer->session->ring.id << 32 | trainer->session->seeks;
}

/* Inlined with constants, this is a load and a store for each value. */
__attribute__((always_inline)) static inline void look_up_image(const uint8_t *levels,
                                                                size_t pixels, size_t channels,
                                                                const uint8_t *table, size_t bytes,
                                                                uint8_t *out)
{
    for (size_t channel = 0; channel < channels; channel++, table += 256 * bytes)
#pragma GCC unroll 8
        for (size_t pixel = 0; pixel < pixels; pixel++, out += bytes)
            memcpy(out, table + levels[pixel * channels + channel] * bytes, bytes);
}

int echod_look_up(const struct echod_tensor *images, const void *table, size_t value_bytes,
                  void *out)
{
    if (!images->is_image || images->shape[1] < 0)
        return client_fail(EINVAL, "only a field of images with one size can be looked up");
    if (value_bytes != 1 && value_bytes != 2 && value_bytes != 4 && value_bytes != 8)
        return client_fail(EINVAL, "value_bytes: want 1, 2, 4 or 8, got %zu", value_bytes);
    size_t pixels = (size_t)(images->shape[1] * images->shape[2]);
    size_t channels = (size_t)images->shape[3];
    for (size_t row = 0; row < (size_t)images->shape[0]; row++) {
        uint8_t *image = (uint8_t *)out + row * pixels * channels * value_bytes;
        if (channels == 3 && value_bytes == 4)
            look_up_image(images->rows[row], pixels, 3, table, 4, image);
        else if (value_bytes == 1)
            look_up_image(images->rows[row], pixels, channels, table, 1, image);
        else if (value_bytes == 2)
            look_up_image(images->rows[row], pixels, channels, table, 2, image);
        else
            look_up_image(images->rows[row], pixels, channels, table, value_bytes, image);
    }
    return 0;
}
