#include "daemon/stats/long_wait.h"

#include "base/log.h"
#include "daemon/flow/stream.h"
#include "daemon/flow/trainer.h"

#define LONG_WAIT_NS (5 * SECOND)

static int64_t longest_wait(const struct stream *stream, int64_t now)
{
    int64_t longest = -1;
    LIST_EACH (const struct feed, feed, &stream->feeds, stream_link)
        if (feed->job && feed_is_waiting(feed))
            longest = MAX(longest, now - feed->waiting_since);
    return longest;
}

bool silence_describe(const struct stream *stream, int64_t now, struct error *what)
{
    const struct source *source = stream->spec->source;
    int64_t waited = longest_wait(stream, now);
    if (waited < LONG_WAIT_NS)
        return false;
    error_set(what, ETIMEDOUT, "a trainer has waited %jd seconds for a batch",
              (intmax_t)(waited / SECOND));
    LIST_EACH (const struct item, item, &stream->items, link) {
        if (item->state == ITEM_READING && !source->sequential && !list_empty(&item->waiting)) {
            error_set(what, ETIMEDOUT, "%s: a read of %s has not returned", what->message,
                      source->paths.items[item->request.extent.file]);
            return true;
        }
    }
    if (stream->fetcher.limit)
        error_set(what, ETIMEDOUT, "%s, and read_limit is %ju bytes a second", what->message,
                  (uintmax_t)stream->fetcher.limit);
    else if (source->sequential && !stream->fetcher.rendering)
        error_set(what, ETIMEDOUT, "%s: its shards (%s and on) give too little", what->message,
                  source->paths.items[0]);
    return true;
}

void silence_watch(struct stream *stream)
{
    timer_request(stream->daemon->loop, &stream->silence, now_ns() + LONG_WAIT_NS);
}

void silence_check(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, silence);
    struct error what;
    int64_t now = now_ns(), waited = longest_wait(stream, now);
    if (silence_describe(stream, now, &what))
        log_warning("stream %s: %s", stream->name, what.message);
    /* Reports come ever more rarely. */
    if (waited >= 0)
        timer_request(stream->daemon->loop, timer,
                      now + (waited < LONG_WAIT_NS ? LONG_WAIT_NS - waited : 3 * waited));
}
