#include "io/format/shard.h"

#include "io/format/tar.h"
#include "io/format/tfrecord.h"

enum source_format shard_format(const uint8_t *start, size_t length)
{
    if (length >= TAR_BLOCK && tar_is_header(start))
        return FORMAT_WEBDATASET;
    return length >= TFRECORD_HEADER_BYTES && tfrecord_is_header(start) ? FORMAT_TFRECORD
                                                                        : FORMAT_AUTO;
}

int shard_open(struct window *window, const struct input_context *context, uint32_t file,
               struct error *err)
{
    const uint8_t *start;
    TRY(window_open(window, context, file, err));
    ssize_t got = window_fetch(window, 0, SNIFF_BYTES, &start, err);
    TRY((int)got);
    /* A plain shard may begin with a compression's mark by chance. */
    bool plain =
        shard_format(start, (size_t)got) != FORMAT_AUTO || !compression_of(start, (size_t)got);
    return plain ? 0 : window_unpack(window, err);
}

int shard_check_start(struct window *window, enum source_format format, struct error *err)
{
    const uint8_t *start;
    ssize_t got = window_fetch(window, 0, SNIFF_BYTES, &start, err);
    TRY((int)got);
    bool tar = format == FORMAT_WEBDATASET, empty = tar ? got == TAR_BLOCK && !start[0] : !got;
    if (empty || shard_format(start, (size_t)got) == format)
        return 0;
    if (!got)
        return fail(err, EBADMSG, "the file is empty; copy or pack the shard again");
    return fail(err, EBADMSG,
                "not a %s, or its first header is damaged or cut short; copy it again, or leave it "
                "out of \"source\"",
                tar ? "tar archive" : "TFRecord file");
}
