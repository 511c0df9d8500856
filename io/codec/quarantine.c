/* The list has a line for each image: the format's version, the length and the CRC-32C, in hex. */
#include "io/codec/quarantine.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "base/log.h"

enum { MAX_LISTED = 4096, LINE_BYTES = sizeof "1 00000000 00000000" };

static const int crash_signals[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT };
static struct sigaction earlier_actions[NSIG];
static char list_path[PATH_MAX];
static struct listed {
    uint32_t length, checksum;
} listed[MAX_LISTED];
static size_t listed_count;

static _Thread_local const uint8_t *volatile suspect;
static _Thread_local volatile size_t suspect_length;

static void write_hex(char *out, uint32_t value)
{
    for (int i = 7; i >= 0; i--, value >>= 4)
        out[i] = "0123456789abcdef"[value & 15];
}

static void note_crash(int signal_number)
{
    static const char notice[] =
        "echod: a codec crashed on an image, which is skipped from the next start on\n";
    const uint8_t *bytes = suspect;
    sigaction(signal_number, &earlier_actions[signal_number], NULL);
    if (bytes) {
        char line[] = "1 00000000 00000000\n";
        write_hex(line + 2, (uint32_t)suspect_length);
        write_hex(line + 11, crc32c(0, bytes, suspect_length));
        AUTO_CLOSE int fd = open(list_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        if (fd >= 0 && file_write_all(fd, line, LINE_BYTES) == 0)
            file_write_all(STDERR_FILENO, notice, sizeof notice - 1);
    }
    raise(signal_number);
}

static void read_list(void)
{
    FILE *file = fopen(list_path, "re");
    for (char line[100], *rest; file && fgets(line, sizeof line, file);) {
        if (strtoul(line, &rest, 16) != 1)
            continue;
        /* The latest count, should there ever be too many. */
        struct listed *entry = &listed[listed_count++ % MAX_LISTED];
        entry->length = (uint32_t)strtoul(rest, &rest, 16);
        entry->checksum = (uint32_t)strtoul(rest, &rest, 16);
    }
    if (file)
        fclose(file);
    listed_count = MIN(listed_count, (size_t)MAX_LISTED);
}

void quarantine_start(const char *state_dir)
{
    if (snprintf(list_path, sizeof list_path, "%s/crashed-images", state_dir) >= PATH_MAX)
        return;
    file_make_folders(state_dir, 0700);
    read_list();
    if (listed_count)
        log_warning("%s lists images that have crashed a codec; they count as bad samples",
                    list_path);
    for (size_t i = 0; i < COUNT_OF(crash_signals); i++)
        sigaction(crash_signals[i],
                  &(struct sigaction){ .sa_handler = note_crash, .sa_flags = SA_ONSTACK },
                  &earlier_actions[crash_signals[i]]);
}

int quarantine_check(const uint8_t *bytes, size_t length, struct error *err)
{
    for (size_t i = 0; i < listed_count; i++)
        if (listed[i].length == length && listed[i].checksum == crc32c(0, bytes, length))
            return fail(err, EBADMSG,
                        "this image has crashed the decoder before; to try it again, remove %.600s "
                        "and restart the daemon",
                        list_path);
    return 0;
}

void quarantine_enter(const uint8_t *bytes, size_t length)
{
    suspect_length = length;
    suspect = bytes;
}

void quarantine_leave(void)
{
    suspect = NULL;
}
