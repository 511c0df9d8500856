#include "io/format/tar.h"

#include <inttypes.h>
#include <stdio.h>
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
#define MAX_EXTENDED_BYTES MIB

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

static int read_extended(struct window *window, char type, uint64_t size, struct tar_member *member,
                         struct overrides *overrides, struct error *err)
{
    const uint8_t *data;
    ssize_t got = window_fetch(window, member->end + TAR_BLOCK, size, &data, err);
    TRY((int)got);
    if ((uint64_t)got < size)
        return window_cut_short(window, "inside a header", "", err);
    if (type != 'L')
        return parse_pax(data, size, member, overrides)
                   ? 0
                   : damaged(member->end, "a malformed or overlong pax record", err);
    overrides->name = true;
    return set_name(member, data, strnlen((const char *)data, size))
               ? 0
               : damaged(member->end, "a name of over 4095 bytes", err);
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
static int read_header(struct window *window, uint64_t offset, const struct header **header,
                       uint64_t *size, struct error *err)
{
    const uint8_t *block;
    ssize_t got = window_fetch(window, offset, TAR_BLOCK, &block, err);
    TRY((int)got);
    if (offset == window->size)
        return 0;
    if (got < TAR_BLOCK)
        return window_cut_short(window, got ? "inside a header" : "inside a member", "", err);
    if (all_zero(block, TAR_BLOCK))
        return 0;
    *header = (const struct header *)block;
    if (!tar_is_header(block))
        return damaged(offset, "wrong checksum", err);
    if (!parse_number((*header)->size, sizeof(*header)->size, size))
        return damaged(offset, "the size is no number", err);
    return 1;
}

int tar_next(struct window *window, struct tar_member *member, struct error *err)
{
    struct overrides overrides = { 0 };
    member->links = 0;
    window->keep = member->start = member->end;
    for (;;) {
        const struct header *header = NULL;
        uint64_t size = 0;
        int found = read_header(window, member->end, &header, &size, err);
        if (found <= 0 || !header)
            return found;

        char type = header->type;
        bool regular = type == '0' || type == '\0' || type == '7';
        bool describes_next = type == 'x' || type == 'X' || type == 'L';
        bool extended = describes_next || type == 'K' || type == 'g';
        if (!overrides.name)
            name_from_header(header, member->name);
        member->links += type == '1' || type == '2';
        if (type >= '1' && type <= '6')
            size = 0;
        else if (regular && overrides.size)
            size = member->size;
        uint64_t data_offset = member->end + TAR_BLOCK, padded = round_up(size, TAR_BLOCK);
        if (padded > window->size - data_offset)
            return window_cut_short(window, "inside ", member->name, err);
        if (extended && member->end - member->start + size > MAX_EXTENDED_BYTES)
            return damaged(member->end, "extended headers of over 1 MiB", err);
        if (describes_next)
            TRY(read_extended(window, type, size, member, &overrides, err));
        member->end = data_offset + padded;

        if (regular) {
            member->data_offset = data_offset;
            member->size = size;
            return 1;
        }
        if (!extended) {
            overrides = (struct overrides){ 0 };
            window->keep = member->start = member->end;
        }
    }
}

int tar_check_end(struct window *window, uint64_t end, struct error *err)
{
    if (end == window->size)
        return window_cut_short(window, "with no end-of-archive block", "", err);
    for (uint64_t at = end;;) {
        const uint8_t *bytes;
        ssize_t got = window_fetch(window, window->keep = at, 64 * KIB, &bytes, err);
        if (got <= 0)
            return (int)got;
        if (!all_zero(bytes, (size_t)got))
            return damaged(end, "zeros, and then more data, as when archives are joined with cat",
                           err);
        at += (uint64_t)got;
        if (at - end > MAX_PADDING_BYTES)
            return damaged(end, "megabytes of zeros, as in an unfinished download", err);
    }
}

void tar_make_header(uint8_t *block, const char *name, uint64_t size)
{
    static const char mode_and_owner[] = "0000644\0"
                                         "0000000\0"
                                         "0000000";
    struct header *header = memset(block, 0, TAR_BLOCK);
    snprintf(header->name, sizeof header->name, "%s", name);
    memcpy(header->mode_and_owner, mode_and_owner, sizeof mode_and_owner);
    snprintf((char *)header->size, sizeof header->size, "%011" PRIo64, size & 077777777777);
    memset(header->time, '0', sizeof header->time - 1);
    memset(header->checksum, ' ', sizeof header->checksum);
    header->type = '0';
    memcpy(header->magic, "ustar", sizeof header->magic);
    memset(header->version_and_devices, '0', 2);
    unsigned sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += block[i];
    snprintf((char *)header->checksum, sizeof header->checksum, "%06o", sum & 0777777);
}
