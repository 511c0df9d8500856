#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/log.h"
#include "io/storage/access.h"
#include "io/storage/identity.h"
#include "io/storage/reader_backend.h"

const char *const read_backend_names[] = { "io_uring", "pread" };

/* Shards stay open, up to half the process's descriptors. The rest are opened for each read:
 * access is random, so no policy of eviction would do better. */
static atomic_size_t kept_descriptors;

int reader_choose_backend(enum read_backend *backend, struct error *err)
{
    const char *wanted = getenv("ECHOD_IO");
    bool chosen = wanted && *wanted;
    *backend = READ_PREAD;
    if (chosen && !strcasecmp(wanted, "pread"))
        return 0;
    if (chosen && strcasecmp(wanted, "io_uring") != 0)
        return fail(err, EINVAL, "ECHOD_IO=%s: want io_uring or pread", wanted);
    int refusal = -reader_probe_uring();
    if (refusal && chosen)
        return fail(err, refusal, "ECHOD_IO=%s: io_uring is refused here (%m); unset it", wanted);
    if (refusal)
        log_info("io_uring is refused here (%s); reading with pread", strerror(refusal));
    else
        *backend = READ_IO_URING;
    return 0;
}

int reader_open(const struct fileset *set, const struct reader_options *options,
                struct mailbox *finished, struct reader **out, struct error *err)
{
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return fail_memory(err);
    reader->set = set;
    reader->options = *options;
    reader->finished = finished;
    if (options->keep_open) {
        struct rlimit limit;
        reader->most_kept = getrlimit(RLIMIT_NOFILE, &limit) < 0 ? 0 : limit.rlim_cur / 2;
        reader->kept = calloc(set->paths.count, sizeof *reader->kept);
        if (!reader->kept) {
            free(reader);
            return fail_memory(err);
        }
        for (size_t i = 0; i < set->paths.count; i++)
            reader->kept[i].fd = -1;
    }
    if (options->backend == READ_IO_URING && !set->has_urls &&
        reader_start_uring(reader, options->workers, err) < 0)
        log_warning("%s; reading %s with pread", err->message, set->paths.items[0]);
    if (!reader->backend && reader_start_threads(reader, err) < 0) {
        reader_free(reader);
        return error_result(err);
    }
    *out = reader;
    return 0;
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    if (reader->backend)
        reader->stop(reader);
    for (size_t i = 0; reader->kept && i < reader->set->paths.count; i++) {
        if (reader->kept[i].fd >= 0) {
            close(reader->kept[i].fd);
            kept_descriptors--;
        }
    }
    free(reader->kept);
    free(reader);
}

void reader_submit(struct reader *reader, struct list *requests)
{
    if (!list_empty(requests))
        reader->submit(reader, requests);
}

void request_explain(const struct fileset *set, const struct read_request *request,
                     struct error *err)
{
    const char *path = set->paths.items[request->file];
    AUTO_FREE char *said = set->has_urls ? account_recall(set->account, "failure", path) : NULL;
    if (said)
        error_set(err, -request->result, "%s", said);
    else if (request->result == -EXDEV)
        access_refuse(path, err);
    else if (request->result == -EACCES)
        fileset_fail_access(path, EACCES, err);
    else if (request->result == -ENODATA)
        error_set(err, ENODATA,
                  "%s: cut short or replaced since it was indexed at %" PRIu64
                  " bytes; restore it, "
                  "or create the stream again",
                  path, set->files[request->file].size);
    else
        error_set(err, -request->result, "%s: cannot read at byte %" PRIu64 ": %m", path,
                  request->extent.offset);
}

static bool finish(struct read_request *request, int result)
{
    if (request->owns_fd)
        close(request->fd);
    request->owns_fd = false;
    request->result = result;
    return false;
}

/* Takes up the file that has the next byte. */
static bool begin_file(struct reader *reader, struct read_request *request)
{
    const struct stored_file *files = reader->set->files;
    finish(request, 0);
    if (request->done_bytes == request->extent.length)
        return false;
    request->file_start = request->done_bytes;
    request->file_end = request->extent.length;
    if (!reader->kept) {
        while (!files[request->file].size)
            request->file++;
        request->file_end = (uint32_t)MIN(request->file_start + files[request->file].size,
                                          (uint64_t)request->file_end);
    }
    struct kept_file *kept = reader->kept ? &reader->kept[request->file] : NULL;
    request->fd = kept && !kept->suspect ? kept->fd : -1;
    return true;
}

bool request_begin(struct reader *reader, struct read_request *request)
{
    request->owns_fd = false;
    request->done_bytes = 0;
    request->file = request->extent.file;
    return begin_file(reader, request);
}

const char *request_path(const struct reader *reader, const struct read_request *request)
{
    return request->fd < 0 ? reader->set->paths.items[request->file] : NULL;
}

uint32_t request_run(const struct read_request *request, uint64_t *offset)
{
    uint32_t length = extent_run(&request->extent, request->done_bytes, offset);
    *offset -= request->file_start;
    return MIN(length, request->file_end - request->done_bytes);
}

static bool try_to_keep(const struct reader *reader, struct kept_file *kept, int fd)
{
    int none = -1;
    if (kept_descriptors >= reader->most_kept ||
        !atomic_compare_exchange_strong(&kept->fd, &none, fd))
        return false;
    kept_descriptors++;
    return true;
}

bool request_opened(struct reader *reader, struct read_request *request, int result)
{
    struct stat status;
    if (result < 0)
        return finish(request, result);
    request->fd = result;
    request->owns_fd = true;
    if (fstat(request->fd, &status) < 0)
        return finish(request, -errno);
    if (!access_allows_fd(reader->set->allow, request->fd))
        return finish(request, -EXDEV);
    /* Not the time stamp: people touch their data to save it from purges. */
    if ((uint64_t)status.st_size != reader->set->files[request->file].size)
        return finish(request, -ENODATA);
    if (reader->kept && try_to_keep(reader, &reader->kept[request->file], request->fd))
        request->owns_fd = false;
    return true;
}

bool request_progressed(struct reader *reader, struct read_request *request, ssize_t result)
{
    if (result == -EINTR)
        return true;
    /* Token files are often written anew in place, and any bytes pass for tokens. */
    if (result > 0 && reader->options.check_identity &&
        !identity_holds(&reader->set->files[request->file], request->fd))
        result = 0;
    if (result <= 0) {
        if (reader->kept)
            reader->kept[request->file].suspect = true;
        return finish(request, result ? (int)result : -ENODATA);
    }
    request->done_bytes += (uint32_t)result;
    if (request->done_bytes < request->file_end)
        return true;
    request->file += request->done_bytes < request->extent.length;
    return begin_file(reader, request);
}
