#include "io/storage/cache/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"
#include "base/map.h"
#include "base/random.h"
#include "base/text.h"
#include "io/storage/remote/digest.h"

#define DISK_BLOCK_BYTES (4 * KIB)
#define LEASE_PREFIX "lease-"
/* After a search for room that found too little, the next waits this long at least. */
#define SEARCH_REST_NS (2 * SECOND)
/* Another daemon may be stopped while it holds the lock, and reading mustn't stop with it. */
#define LOCK_WAIT_NS SECOND
enum { LEASE_SECONDS = 3600, NAME_LETTERS = 2 * sizeof(struct cache_name), SPARE_SHARE = 16 };

static struct {
    int fd;
    const char *path;
    uint64_t most_bytes;
    atomic_uint_fast64_t used_bytes;
    atomic_bool complained;
    pthread_mutex_t lock; /* so that threads queue, and only processes poll; it guards the rest */
    int64_t next_search;
    bool contended;
} cache = { .fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER };

struct file_name {
    char text[NAME_LETTERS + 1];
};

static struct file_name file_name(const struct cache_name *name)
{
    struct file_name out;
    digest_hex(name->bytes, sizeof name->bytes, out.text);
    return out;
}

bool cache_is_on(void)
{
    return cache.fd >= 0;
}

uint64_t cache_used_bytes(void)
{
    return cache.used_bytes;
}

uint64_t cache_most_bytes(void)
{
    return cache.most_bytes;
}

void cache_folder_complain(int code)
{
    if (!atomic_exchange(&cache.complained, true))
        log_warning("%s: cannot write to the cache: %s; what it lacks is fetched again", cache.path,
                    strerror(code));
}

int cache_folder_open(const struct cache_name *name)
{
    return openat(cache.fd, file_name(name).text, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
}

/* The lock's file holds the sum of the charges. A crash can only leave it too high, until the next
 * search counts again. */
static void set_used(int lock, uint64_t bytes)
{
    cache.used_bytes = bytes;
    if (pwrite(lock, &bytes, sizeof bytes, 0) < 0)
        cache_folder_complain(errno);
}

int cache_folder_lock(void)
{
    pthread_mutex_lock(&cache.lock);
    int lock = openat(cache.fd, "usage", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (lock < 0)
        cache_folder_complain(errno);
    int64_t end = cache.contended ? 0 : now_ns() + LOCK_WAIT_NS;
    while (lock >= 0 && (cache.contended = flock(lock, LOCK_EX | LOCK_NB) < 0) && now_ns() < end)
        usleep(200);
    if (lock < 0 || cache.contended) {
        cache_folder_unlock(lock);
        return -1;
    }
    uint64_t used;
    if (file_read_at(lock, &used, sizeof used, 0) == 0)
        cache.used_bytes = used;
    return lock;
}

void cache_folder_unlock(int lock)
{
    close_fd(&lock);
    pthread_mutex_unlock(&cache.lock);
}

static uint64_t charge(uint64_t bytes)
{
    return round_up(bytes, DISK_BLOCK_BYTES);
}

void cache_folder_remove(int lock, const struct cache_name *name)
{
    struct stat status;
    uint64_t used = cache.used_bytes;
    if (fstatat(cache.fd, file_name(name).text, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        unlinkat(cache.fd, file_name(name).text, 0) == 0)
        set_used(lock, used - MIN(used, charge((uint64_t)status.st_size)));
}

int cache_folder_create(int lock, const struct cache_name *name, uint64_t bytes)
{
    uint64_t before = cache.used_bytes;
    set_used(lock, before + charge(bytes));
    int fd = openat(cache.fd, file_name(name).text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0)
        return fd;
    cache_folder_complain(errno);
    if (fd >= 0)
        unlinkat(cache.fd, file_name(name).text, 0);
    close_fd(&fd);
    set_used(lock, before);
    return -1;
}

struct survey {
    struct found {
        struct file_name name;
        uint64_t bytes;
        int64_t used_at; /* leased files count as the latest */
    } * files;
    size_t count, capacity;
    struct map leased;
    uint64_t bytes;
};

static uint64_t key_of(const struct file_name *name)
{
    return random_key_text(0, name->text);
}

/* One that nobody holds is left from a stream that has ended. */
static bool read_lease(const char *name, struct survey *survey)
{
    struct stat status;
    AUTO_CLOSE int fd = openat(cache.fd, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        unlinkat(cache.fd, name, 0);
        return true;
    }
    if (time(NULL) - status.st_mtime > LEASE_SECONDS)
        return true;
    struct cache_name names[256];
    for (ssize_t got; (got = read(fd, names, sizeof names)) > 0;) {
        for (size_t i = 0; i < (size_t)got / sizeof *names; i++) {
            struct file_name text = file_name(&names[i]);
            uint64_t key = key_of(&text);
            if (!map_get(&survey->leased, key) && !map_put(&survey->leased, key, survey))
                return false;
        }
    }
    return true;
}

static bool note_file(const char *name, struct survey *survey)
{
    struct stat status;
    if (strlen(name) != NAME_LETTERS || name[strspn(name, "0123456789abcdef")] ||
        fstatat(cache.fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return true;
    if (!ARRAY_RESERVE(survey->files, survey->capacity, survey->count + 1))
        return false;
    struct found *found = &survey->files[survey->count++];
    memcpy(found->name.text, name, sizeof found->name.text);
    found->bytes = charge((uint64_t)status.st_size);
    found->used_at = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
    survey->bytes += found->bytes;
    return true;
}

static int compare_use(const void *left, const void *right)
{
    const struct found *a = left, *b = right;
    return (a->used_at > b->used_at) - (a->used_at < b->used_at);
}

static bool take_survey(struct survey *survey)
{
    int fd = openat(cache.fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        close_fd(&fd);
        return false;
    }
    bool whole = true;
    for (const struct dirent *entry; whole && (entry = readdir(folder));)
        whole = (text_begins(entry->d_name, LEASE_PREFIX) ? read_lease : note_file)(entry->d_name,
                                                                                    survey);
    closedir(folder);
    for (size_t i = 0; i < survey->count; i++)
        if (map_get(&survey->leased, key_of(&survey->files[i].name)))
            survey->files[i].used_at = INT64_MAX;
    if (survey->count)
        qsort(survey->files, survey->count, sizeof *survey->files, compare_use);
    return whole;
}

/* Counts the files anew, and removes the least recently used until `target` bytes are left. */
static void shrink(int lock, uint64_t target)
{
    struct survey survey = { 0 };
    if (take_survey(&survey)) {
        for (size_t i = 0; i < survey.count && survey.bytes > target; i++) {
            const struct found *found = &survey.files[i];
            bool may_go = found->used_at != INT64_MAX || survey.bytes > cache.most_bytes;
            if (may_go && unlinkat(cache.fd, found->name.text, 0) == 0)
                survey.bytes -= found->bytes;
        }
        set_used(lock, survey.bytes);
    }
    free(survey.files);
    map_free(&survey.leased);
}

static uint64_t room(void)
{
    return (cache.most_bytes - MIN(cache.most_bytes, (uint64_t)cache.used_bytes)) /
           DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
}

bool cache_has_room(uint64_t bytes)
{
    return room() >= bytes + bytes / 1024 + 2 * DISK_BLOCK_BYTES;
}

bool cache_has(const struct cache_name *name)
{
    return faccessat(cache.fd, file_name(name).text, F_OK, 0) == 0;
}

uint64_t cache_folder_make_room(int lock, uint64_t bytes)
{
    int64_t start = now_ns();
    if (room() < bytes && start >= cache.next_search) {
        /* More than is needed, as a search looks at every file. */
        uint64_t wanted = MAX(charge(bytes), cache.most_bytes / SPARE_SHARE);
        shrink(lock, cache.most_bytes - MIN(cache.most_bytes, wanted));
        if (room() < bytes)
            cache.next_search = now_ns() + MAX(SEARCH_REST_NS, 100 * (now_ns() - start));
    }
    return MIN(room(), bytes);
}

int cache_lease_take(const struct cache_name *names, size_t count)
{
    char name[32] = LEASE_PREFIX;
    text_append(name, sizeof name, "%016jx",
                (uintmax_t)random_key((uint64_t)getpid(), (uint64_t)now_ns()));
    /* Under the folder's lock, so that no search takes it for one that was left. */
    int lock = cache_folder_lock();
    if (lock < 0)
        return -1;
    int fd = openat(cache.fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 &&
        (flock(fd, LOCK_SH) < 0 || file_write_all(fd, names, count * sizeof *names) < 0)) {
        unlinkat(cache.fd, name, 0);
        close(fd);
        fd = -1;
    }
    cache.next_search = 0;
    cache_folder_unlock(lock);
    return fd;
}

void cache_lease_renew(int lease)
{
    futimens(lease, NULL);
}

/* Each user has a folder that nobody else can read or write, since what it holds is trusted. */
static int open_own_folder(const char *path, struct error *err)
{
    struct stat status;
    AUTO_FREE char *own = text_format("%s/echod-1-%u", path, geteuid());
    if (!own)
        return fail_memory(err);
    int code = -file_make_folders(own, 0700);
    int fd = code ? -1 : open(own, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return fail(err, code ? code : errno, "%s: cannot keep the cache there: %m", own);
    if (fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 077))
        return fd;
    close(fd);
    return fail(err, EACCES,
                "%s: the cache's folder must be this user's alone (mode 700); remove it, or name "
                "another",
                own);
}

int cache_start(const char *path, uint64_t most_bytes, struct error *err)
{
    int fd = open_own_folder(path, err);
    TRY(fd);
    cache.fd = fd;
    cache.path = path;
    cache.most_bytes = most_bytes ? most_bytes : UINT64_MAX;
    int lock = cache_folder_lock();
    if (lock >= 0) {
        shrink(lock, cache.most_bytes);
        cache_folder_unlock(lock);
    }
    struct statvfs disk;
    if (!most_bytes && fstatvfs(fd, &disk) < 0)
        return fail(err, errno, "%s: cannot tell the disk's free space: %m; set --cache-size",
                    path);
    if (!most_bytes)
        cache.most_bytes = ((uint64_t)disk.f_bavail * disk.f_frsize + cache.used_bytes) / 2;
    log_info("the cache in %s holds %s of at most %s", path, text_size(cache.used_bytes).text,
             text_size(cache.most_bytes).text);
    return 0;
}
