/* A trainer's life: attach, take and release batches, detach. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/internal.h"

#define MILLISECOND INT64_C(1000000)
#define LEAVE_WAIT_NS (2000 * MILLISECOND)

static void drop_reference(struct echod_trainer *trainer)
{
    if (atomic_fetch_sub(&trainer->references, 1) > 1)
        return;
    while (trainer->segment_count)
        segments_remove(trainer, trainer->segments[0].id);
    if (trainer->ring)
        munmap(trainer->ring, trainer->welcome.slot_count * trainer->welcome.slot_bytes);
    for (unsigned i = 0; i < WIRE_MAX_SLOTS; i++)
        batch_free(&trainer->batches[i]);
    if (trainer->fd >= 0)
        close(trainer->fd);
    bad_samples_clear(&trainer->bad);
    free(trainer->segments);
    free(trainer);
}

static void tell(struct echod_trainer *trainer, struct trainer_message message)
{
    wire_send(trainer->fd, &message, sizeof message);
}

static int describe(int receive_result)
{
    if (receive_result == -ECONNRESET)
        return client_fail(ECONNRESET, "the daemon has gone away; see its log, and start it again");
    return client_fail(-receive_result, "no batch has come yet: %m");
}

static int accept_welcome(struct echod_trainer *trainer, const union message *reply, int ring_fd)
{
    const struct welcome_message *welcome = &reply->welcome;
    if (reply->type == MESSAGE_ERROR)
        return client_fail(reply->text.code, "%s", reply->text.text);
    if (reply->type != MESSAGE_WELCOME || welcome->slot_count > WIRE_MAX_SLOTS ||
        welcome->field_count > WIRE_MAX_FIELDS)
        return client_fail(EPROTO, "the daemon's greeting makes no sense; upgrade libechod");
    trainer->welcome = *welcome;
    void *ring = mmap(NULL, welcome->slot_count * welcome->slot_bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED, ring_fd, 0);
    if (ring == MAP_FAILED)
        return client_fail(ring_fd < 0 ? EMFILE : errno, "cannot map the ring: %m");
    trainer->ring = ring;
    for (uint32_t i = 0; i < welcome->slot_count; i++)
        if (batch_allocate(&trainer->batches[i], trainer) < 0)
            return -ENOMEM;
    for (uint32_t i = 0; i < welcome->field_count; i++)
        trainer->field_names[i] = trainer->welcome.fields[i].name;
    trainer->info = (struct echod_info){ .job = trainer->welcome.job,
                                         .field_names = trainer->field_names,
                                         .samples = welcome->samples,
                                         .epoch_steps = welcome->epoch_steps,
                                         .field_count = welcome->field_count,
                                         .batch_size = welcome->batch_size,
                                         .rank = welcome->rank,
                                         .world_size = welcome->world_size,
                                         .slots = welcome->slot_count,
                                         .evaluation = !!(welcome->flags & WELCOME_EVAL) };
    return 0;
}

static int write_request(const char *stream, const struct echod_options *options,
                         struct attach_message *request)
{
    *request =
        (struct attach_message){ .type = MESSAGE_ATTACH,
                                 .version = PROTOCOL_VERSION,
                                 .flags = options->flags & ECHOD_DIRECT ? ATTACH_DIRECT : 0 };
    if (options->flags & ~ECHOD_DIRECT)
        return client_fail(EINVAL, "flags: %#x has one that this libechod lacks", options->flags);
    if (!stream ||
        snprintf(request->stream, sizeof request->stream, "%s", stream) >= WIRE_NAME_BYTES)
        return client_fail(EINVAL, "a stream's name has 1 to %d bytes", WIRE_NAME_BYTES - 1);
    if (options->echo &&
        snprintf(request->echo, sizeof request->echo, "%s", options->echo) >= WIRE_TEXT_BYTES)
        return client_fail(EINVAL, "echo: the JSON may have %d bytes", WIRE_TEXT_BYTES - 1);
    return launcher_identify(options, request);
}

static int attach(struct echod_trainer *trainer, const char *stream,
                  const struct echod_options *options)
{
    struct attach_message request;
    char folder[PATH_MAX];
    if (write_request(stream, options, &request) < 0)
        return -EINVAL;
    trainer->direct = request.flags & ATTACH_DIRECT;
    trainer->fd = locate_connect(options->runtime_dir, folder, sizeof folder);
    if (trainer->fd < 0)
        return trainer->fd;
    wire_send(trainer->fd, &request, sizeof request);

    union message reply;
    int ring_fd, result;
    do
        result = wire_receive(trainer->fd, -1, &reply, &ring_fd);
    while (result == -EINTR);
    result = result < 0 ? describe(result) : accept_welcome(trainer, &reply, ring_fd);
    if (ring_fd >= 0)
        close(ring_fd);
    return result;
}

int echod_attach(const char *stream, const struct echod_options *given, struct echod_trainer **out)
{
    /* A program built against another header has a struct of another size. */
    struct echod_options options = ECHOD_OPTIONS_INIT;
    if (given && !given->size)
        return client_fail(EINVAL, "start the options from ECHOD_OPTIONS_INIT");
    if (given)
        memcpy(&options, given, given->size < sizeof options ? given->size : sizeof options);

    struct echod_trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer)
        return client_fail(ENOMEM, "%m");
    trainer->fd = -1;
    trainer->pid = getpid();
    trainer->references = 1;
    int result = attach(trainer, stream, &options);
    if (result < 0)
        drop_reference(trainer);
    else
        *out = trainer;
    return result;
}

/* Waits for the daemon's word, so that the caller can at once reuse the rank or change the stream.
 */
static void leave(struct echod_trainer *trainer)
{
    int64_t deadline = wire_now() + LEAVE_WAIT_NS;
    tell(trainer, (struct trainer_message){ .type = MESSAGE_LEAVE });
    for (;;) {
        union message message;
        int fd, result = wire_receive(trainer->fd, deadline, &message, &fd);
        if (fd >= 0)
            close(fd);
        if (result == 0 ? message.type == MESSAGE_LEFT : result != -EINTR)
            return;
    }
}

void echod_detach(struct echod_trainer *trainer)
{
    if (!trainer)
        return;
    if (trainer->pid == getpid())
        leave(trainer);
    drop_reference(trainer);
}

static int check_usable(const struct echod_trainer *trainer)
{
    if (trainer->pid != getpid())
        return client_fail(ECHILD, "this trainer belongs to the parent process; attach another");
    return trainer->failure ? client_fail(-trainer->failure, "%s", trainer->failure_text) : 0;
}

static int take(struct echod_trainer *trainer, const struct batch_message *message,
                struct echod_batch **out)
{
    if (message->seeks != trainer->seeks) {
        bad_samples_clear(&trainer->bad);
        return 0;
    }
    if (message->slot >= trainer->welcome.slot_count || trainer->batches[message->slot].held ||
        message->rows > trainer->welcome.batch_size || message->step != trainer->step)
        return client_fail(EPROTO, "the daemon sent a batch out of turn");
    struct echod_batch *batch = &trainer->batches[message->slot];
    if (batch_fill(batch, message) < 0)
        return -EPROTO;
    batch->held = true;
    trainer->references++;
    trainer->step++;

    int64_t now = wire_now(), busy = trainer->taken_at ? trainer->asked_at - trainer->taken_at : 0;
    tell(trainer, (struct trainer_message){
                      .type = MESSAGE_TAKE,
                      .slot = message->slot,
                      .busy_ns = (uint64_t)busy,
                      .waited_ns = trainer->said_waiting ? (uint64_t)(now - trainer->asked_at) : 0,
                  });
    trainer->taken_at = now;
    trainer->asked_at = 0;
    trainer->said_waiting = false;
    *out = batch;
    return 0;
}

static int handle(struct echod_trainer *trainer, const union message *message, int fd,
                  struct echod_batch **batch)
{
    switch (message->type) {
    case MESSAGE_BATCH:
        return take(trainer, &message->batch, batch);
    case MESSAGE_BAD_SAMPLE:
        return bad_samples_add(&trainer->bad, &message->text);
    case MESSAGE_SEGMENT:
        return segments_add(trainer, &message->segment, fd);
    case MESSAGE_SEGMENT_GONE:
        segments_remove(trainer, message->segment.id);
        return 0;
    case MESSAGE_ERROR:
        return client_fail(message->text.code, "%s", message->text.text);
    default:
        return 0;
    }
}

static int receive(struct echod_trainer *trainer, int64_t deadline, union message *message, int *fd)
{
    int result = wire_receive(trainer->fd, trainer->said_waiting ? deadline : 0, message, fd);
    if (result != -ETIMEDOUT || trainer->said_waiting)
        return result;
    tell(trainer, (struct trainer_message){ .type = MESSAGE_WAITING });
    trainer->said_waiting = true;
    return wire_receive(trainer->fd, deadline, message, fd);
}

int echod_next(struct echod_trainer *trainer, int timeout_ms, struct echod_batch **batch)
{
    *batch = NULL;
    int result = check_usable(trainer);
    if (result < 0)
        return result;
    if (echod_held(trainer) == trainer->welcome.slot_count)
        return client_fail(ENOBUFS, "all %u batches of the ring are held; release one first",
                           trainer->welcome.slot_count);
    int64_t now = wire_now(), deadline = timeout_ms < 0 ? -1 : now + timeout_ms * MILLISECOND;
    if (!trainer->asked_at)
        trainer->asked_at = now;

    while (result == 0 && !*batch) {
        union message message;
        int fd;
        result = receive(trainer, deadline, &message, &fd);
        if (result == -ETIMEDOUT || result == -EINTR)
            return describe(result);
        result = result < 0 ? describe(result) : handle(trainer, &message, fd, batch);
        if (fd >= 0)
            close(fd);
    }
    if (result < 0) {
        /* The daemon's own errors mustn't pass for those that invite another try. */
        bool passes = result == -ETIMEDOUT || result == -EINTR || result == -ENOBUFS;
        trainer->failure = passes ? -EIO : result;
        snprintf(trainer->failure_text, sizeof trainer->failure_text, "%s", echod_error());
    }
    return trainer->failure;
}

int echod_seek(struct echod_trainer *trainer, uint64_t step)
{
    int result = check_usable(trainer);
    if (result < 0 || step == trainer->step)
        return result;
    if (step > MAX_STEP)
        return client_fail(EINVAL, "step: %ju is beyond the limit of 2^44", (uintmax_t)step);
    tell(trainer, (struct trainer_message){ .type = MESSAGE_SEEK, .step = step });
    trainer->seeks++;
    trainer->step = step;
    trainer->taken_at = trainer->asked_at = 0;
    trainer->said_waiting = false;
    return 0;
}

void echod_release(struct echod_batch *batch)
{
    if (!batch || !atomic_exchange(&batch->held, false))
        return;
    struct echod_trainer *trainer = batch->trainer;
    if (trainer->pid == getpid())
        tell(trainer, (struct trainer_message){ .type = MESSAGE_RELEASE,
                                                .slot = (uint32_t)(batch - trainer->batches) });
    drop_reference(trainer);
}

const struct echod_info *echod_info(const struct echod_trainer *trainer)
{
    return &trainer->info;
}

int echod_fd(const struct echod_trainer *trainer)
{
    return trainer->fd;
}

uint64_t echod_step(const struct echod_trainer *trainer)
{
    return trainer->step;
}

unsigned echod_held(const struct echod_trainer *trainer)
{
    return trainer->references - 1;
}
