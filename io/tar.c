#include "io/tar.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

struct header {
    char name[100], mode_and_owner[24];
    uint8_t size[12], time[12], checksum[8];
    char type, link[100], magic[6], version_and_devices[82], prefix[155], unused[12];
};
_Static_assert(sizeof(struct header) == TAR_BLOCK, "a header is one block");

/* Writers pad an archive to their record size, which is 10 KiB as a rule. */
#define MAX_PADDING_BYTES (4 * MIB)

/* What extended headers say about the next member. */
struct overrides {
    bool name, size;
};

static bool parse_number(const uint8_t *field, size_t length, uint64_t *value)
{
    size_t at = 0;
    *value = 0;
    if (field[0] == 0x80) {
        for (at = 1; at < length && *value >> 54 == 0; at++)
            *value = *value << 8 | field[at];
        return at == length;
    }
    while (at < length && field[at] == ' ')
        at++;
    for (; at < length && field[at] >= '0' && field[at] <= '7'; at++)
        *value = *value << 3 | (uint64_t)(field[at] - '0');
    return at == length || !field[at] || field[at] == ' ';
}

bool tar_is_header(const uint8_t *block)
{
    const struct header *header = (const struct header *)block;
    uint32_t sum = sizeof header->checksum * ' ', high_bytes = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++) {
        sum += block[i];
        high_bytes += block[i] >> 7;
    }
    for (size_t i = 0; i < sizeof header->checksum; i++)
        sum -= header->checksum[i];
    /* Some old writers summed signed bytes. */
    uint64_t stated;
    return parse_number(header->checksum, sizeof header->checksum, &stated) &&
           (stated == sum || stated == sum - 256 * high_bytes);
}

static bool all_zero(const uint8_t *bytes, size_t length)
{
    return !bytes[0] && !memcmp(bytes, bytes + 1, length - 1);
}

static int damaged(uint64_t offset, const char *cause, struct error *err)
{
    return fail(err, EBADMSG,
                "damaged tar header at byte %" PRIu64 " (%s); copy or pack the shard again", offset,
                cause);
}

static int cut_short(const struct tar_cursor *cursor, const char *where, const char *name,
                     struct error *err)
{
    return fail(err, EBADMSG,
                "the shard is cut short: it ends at byte %" PRIu64 ", %s%s; copy or pack it again",
                cursor->size, where, name);
}

static bool set_name(struct tar_member *member, const uint8_t *name, size_t length)
{
    if (length >= sizeof member->name)
        return false;
    memcpy(member->name, name, length);
    member->name[length] = '\0';
    return true;
}

/* Returns how many digits there were. */
static size_t parse_decimal(const uint8_t *text, size_t length, uint64_t *value)
{
    size_t at = 0;
    for (*value = 0; at < MIN(length, 18) && text[at] >= '0' && text[at] <= '9'; at++)
        *value = *value * 10 + (uint64_t)(text[at] - '0');
    return at;
}

/* Records are "LENGTH key=value\n", where LENGTH counts the whole record. */
static bool parse_pax(const uint8_t *at, size_t left, struct tar_member *member,
                      struct overrides *overrides)
{
    const size_t key_bytes = strlen("path=");
    for (uint64_t length; left && *at; at += length, left -= length) {
        size_t digits = parse_decimal(at, left, &length);
        if (length < digits + 2 || length > left || at[digits] != ' ' || at[length - 1] != '\n')
            return false;
        const uint8_t *key = at + digits + 1;
        size_t pair_bytes = length - digits - 2;
        if (pair_bytes <= key_bytes)
            continue;
        size_t value_bytes = pair_bytes - key_bytes;
        if (!memcmp(key, "path=", key_bytes)) {
            overrides->name = true;
            if (!set_name(member, key + key_bytes, value_bytes))
                return false;
        } else if (!memcmp(key, "size=", key_bytes)) {
            overrides->size = true;
            if (parse_decimal(key + key_bytes, value_bytes, &member->size) != value_bytes)
                return false;
        }
    }
    return true;
}

static int read_extended(struct tar_cursor *cursor, char type, uint64_t size,
                         struct tar_member *member, struct overrides *overrides, struct error *err)
{
    if (size > TAR_MAX_FETCH)
        return damaged(cursor->offset, "an extended header of over 1 MiB", err);
    const uint8_t *data = cursor->fetch(cursor, cursor->offset + TAR_BLOCK, size, err);
    if (!data)
        return error_result(err);
    if (type != 'L')
        return parse_pax(data, size, member, overrides)
                   ? 0
                   : damaged(cursor->offset, "a malformed or overlong pax record", err);
    overrides->name = true;
    return set_name(member, data, strnlen((const char *)data, size))
               ? 0
               : damaged(cursor->offset, "a name of over 4095 bytes", err);
}

static void name_from_header(const struct header *header, char *name)
{
    /* GNU archives keep other things where POSIX has the prefix. */
    if (!memcmp(header->magic, "ustar", sizeof header->magic) && header->prefix[0]) {
        name = mempcpy(name, header->prefix, strnlen(header->prefix, sizeof header->prefix));
        *name++ = '/';
    }
    *(char *)mempcpy(name, header->name, strnlen(header->name, sizeof header->name)) = '\0';
}

/* Returns 1 with a checked header, or 0 at the end. */
static int read_header(struct tar_cursor *cursor, const struct header **header, uint64_t *size,
                       struct error *err)
{
    if (cursor->offset == cursor->size)
        return 0;
    if (cursor->size - cursor->offset < TAR_BLOCK)
        return cut_short(cursor, "inside a header", "", err);
    const uint8_t *block = cursor->fetch(cursor, cursor->offset, TAR_BLOCK, err);
    if (!block)
        return error_result(err);
    if (all_zero(block, TAR_BLOCK))
        return 0;
    *header = (const struct header *)block;
    if (!tar_is_header(block))
        return damaged(cursor->offset, "wrong checksum", err);
    if (!parse_number((*header)->size, sizeof(*header)->size, size))
        return damaged(cursor->offset, "the size is no number", err);
    return 1;
}

int tar_next(struct tar_cursor *cursor, struct tar_member *member, struct error *err)
{
    struct overrides overrides = { 0 };
    member->start = cursor->offset;
    for (;;) {
        const struct header *header;
        uint64_t size;
        int found = read_header(cursor, &header, &size, err);
        if (found <= 0)
            return found;

        char type = header->type;
        bool regular = type == '0' || type == '\0' || type == '7';
        bool describes_next = type == 'x' || type == 'X' || type == 'L';
        if (!overrides.name)
            name_from_header(header, member->name);
        if (type >= '1' && type <= '6')
            size = 0;
        else if (regular && overrides.size)
            size = member->size;
        uint64_t data_offset = cursor->offset + TAR_BLOCK, padded = round_up(size, TAR_BLOCK);
        if (padded > cursor->size - data_offset)
            return cut_short(cursor, "inside ", member->name, err);
        if (describes_next)
            TRY(read_extended(cursor, type, size, member, &overrides, err));
        cursor->offset = data_offset + padded;

        if (regular) {
            member->data_offset = data_offset;
            member->size = size;
            return 1;
        }
        if (!describes_next && type != 'K' && type != 'g') {
            overrides = (struct overrides){ 0 };
            member->start = cursor->offset;
        }
    }
}

int tar_check_end(struct tar_cursor *cursor, struct error *err)
{
    uint64_t end = cursor->offset;
    if (end == cursor->size)
        return cut_short(cursor, "with no end-of-archive block", "", err);
    for (uint64_t at = end; at < MIN(cursor->size, end + MAX_PADDING_BYTES); at += TAR_MAX_FETCH) {
        size_t length = MIN(cursor->size - at, TAR_MAX_FETCH);
        const uint8_t *bytes = cursor->fetch(cursor, at, length, err);
        if (!bytes)
            return error_result(err);
        if (!all_zero(bytes, length))
            return damaged(end, "zeros, and then more data, as when archives are joined with cat",
                           err);
    }
    if (cursor->size - end > MAX_PADDING_BYTES)
        return damaged(end, "megabytes of zeros, as in an unfinished download", err);
    return 0;
}

static bool is_metadata(const char *name)
{
    size_t length = strcspn(name, "/");
    return length >= 4 && !strncmp(name, "__", 2) && !strncmp(name + length - 2, "__", 2);
}

const char *tar_split_name(char *name)
{
    char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name, *dot = strchr(base, '.');
    /* A leading dot marks hidden files, such as those that macOS adds. */
    if (!dot || dot == base || is_metadata(name))
        return NULL;
    *dot = '\0';
    for (char *at = dot + 1; *at; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    return dot + 1;
}
