/* Unpacks gzip, zlib and zstd. Several streams in one file count as one, as for their own tools. */
#define ZLIB_CONST
#include <inttypes.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/bytes.h"
#include "base/text.h"
#include "io/storage/input.h"

#define CHUNK_BYTES (256 * KIB)
enum { ANY_ZLIB_HEADER = 32 + MAX_WBITS, MAX_ZSTD_WINDOW_BITS = 31 };

struct inflater {
    struct input input;
    struct input *packed;
    z_stream zlib;
    ZSTD_DStream *zstd; /* null for zlib */
    ZSTD_inBuffer chunk;
    bool between_streams;
    uint8_t bytes[CHUNK_BYTES];
};

const char *compression_of(const uint8_t *start, size_t length)
{
    static const char *const magics[][2] = {
        { "gzip", "\x1f\x8b" }, { "zstd", "\x28\xb5\x2f\xfd" },
        { "zstd", "P*M\x18" },  { "xz", "\xfd\x37zXZ" },
        { "bzip2", "BZh" },     { "zip", "PK\x03\x04" },
    };
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (bytes_begin_with(start, length, magics[i][1]))
            return magics[i][0];
    return length >= 2 && start[0] == 0x78 && load_big_u16(start) % 31 == 0 ? "zlib" : NULL;
}

static int damaged(const struct inflater *inflater, const char *cause, struct error *err)
{
    return fail(err, EBADMSG,
                "its compressed data is damaged before byte %" PRIu64 " (%s); copy it again",
                inflater->packed->offset, cause);
}

static ssize_t unpack_zstd(struct inflater *inflater, uint8_t *out, size_t length,
                           struct error *err)
{
    ZSTD_outBuffer room = { out, length, 0 };
    size_t result = ZSTD_decompressStream(inflater->zstd, &room, &inflater->chunk);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        return fail_memory(err);
    inflater->between_streams = !result;
    return ZSTD_isError(result) ? damaged(inflater, ZSTD_getErrorName(result), err)
                                : (ssize_t)room.pos;
}

static ssize_t unpack_zlib(struct inflater *inflater, uint8_t *out, size_t length,
                           struct error *err)
{
    z_stream *zlib = &inflater->zlib;
    ZSTD_inBuffer *chunk = &inflater->chunk;
    /* tar pads its output with zeros when it writes to a pipe or a tape. */
    while (inflater->between_streams && chunk->pos < chunk->size && !inflater->bytes[chunk->pos])
        chunk->pos++;
    if (inflater->between_streams && chunk->pos == chunk->size)
        return 0;
    zlib->next_in = inflater->bytes + chunk->pos;
    zlib->avail_in = (uInt)(chunk->size - chunk->pos);
    zlib->next_out = out;
    zlib->avail_out = (uInt)length;
    int result = inflate(zlib, Z_NO_FLUSH);
    chunk->pos = chunk->size - zlib->avail_in;
    inflater->between_streams = result == Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(zlib);
    else if (result != Z_OK && result != Z_BUF_ERROR)
        return result == Z_MEM_ERROR ? fail_memory(err)
                                     : damaged(inflater, zlib->msg ? zlib->msg : "zlib", err);
    return zlib->next_out - out;
}

static ssize_t read_unpacked(struct input *input, uint8_t *out, size_t length, struct error *err)
{
    struct inflater *inflater = CONTAINER_OF(input, struct inflater, input);
    ZSTD_inBuffer *chunk = &inflater->chunk;
    for (;;) {
        bool idle = inflater->between_streams && chunk->pos == chunk->size;
        ssize_t got =
            idle ? 0 : (inflater->zstd ? unpack_zstd : unpack_zlib)(inflater, out, length, err);
        if (got)
            return got;
        if (chunk->pos < chunk->size)
            continue;
        got = input_read(inflater->packed, inflater->bytes, sizeof inflater->bytes, err);
        if (!got && !inflater->between_streams)
            return fail(err, EBADMSG,
                        "the shard is cut short: its compressed data ends at byte %" PRIu64
                        "; copy it again",
                        inflater->packed->offset);
        if (got <= 0)
            return got;
        *chunk = (ZSTD_inBuffer){ inflater->bytes, (size_t)got, 0 };
    }
}

static void close_inflater(struct input *input)
{
    struct inflater *inflater = CONTAINER_OF(input, struct inflater, input);
    inflater->packed->close(inflater->packed);
    inflateEnd(&inflater->zlib);
    ZSTD_freeDStream(inflater->zstd);
    free(inflater);
}

int inflate_open(struct input **input, const uint8_t *start, size_t length, struct error *err)
{
    const char *kind = compression_of(start, length);
    bool zstd = !strcmp(kind, "zstd");
    if (!zstd && strcmp(kind, "gzip") != 0 && strcmp(kind, "zlib") != 0)
        return fail(err, EBADMSG,
                    "compressed with %s, and echod reads gzip, zlib and zstd; unpack it, or read "
                    "it with \"pipe:\"",
                    kind);
    struct inflater *inflater = calloc(1, sizeof *inflater);
    if (!inflater)
        return fail_memory(err);
    inflater->packed = *input;
    inflater->input = (struct input){
        read_unpacked, close_inflater, { .stop = (*input)->context.stop }, UNKNOWN_SIZE, 0
    };
    inflater->chunk = (ZSTD_inBuffer){ memcpy(inflater->bytes, start, length), length, 0 };
    *input = &inflater->input;
    if (!zstd)
        return inflateInit2(&inflater->zlib, ANY_ZLIB_HEADER) == Z_OK ? 0 : fail_memory(err);
    inflater->zstd = ZSTD_createDStream();
    if (!inflater->zstd)
        return fail_memory(err);
    ZSTD_DCtx_setParameter(inflater->zstd, ZSTD_d_windowLogMax, MAX_ZSTD_WINDOW_BITS);
    return 0;
}

int inflate_all(const uint8_t *packed, size_t packed_bytes, size_t most_bytes, uint8_t **out,
                size_t *length, struct error *err)
{
    z_stream zlib = { .next_in = packed, .avail_in = (uInt)packed_bytes };
    size_t capacity = 0;
    int result = inflateInit2(&zlib, ANY_ZLIB_HEADER);
    for (*length = 0; result == Z_OK && *length <= most_bytes;) {
        if (!ARRAY_RESERVE(*out, capacity, *length + 4 * KIB)) {
            result = Z_MEM_ERROR;
            break;
        }
        zlib.next_out = *out + *length;
        zlib.avail_out = (uInt)(MIN(capacity, most_bytes + 1) - *length);
        result = inflate(&zlib, Z_NO_FLUSH);
        *length = (size_t)(zlib.next_out - *out);
    }
    inflateEnd(&zlib);
    if (result == Z_MEM_ERROR)
        return fail_memory(err);
    if (*length > most_bytes)
        return fail(err, EBADMSG, "it unpacks to more than the limit of %s",
                    text_size(most_bytes).text);
    return result == Z_STREAM_END ? 0 : fail(err, EBADMSG, "it is not whole gzip data");
}
