/* Keeps the list of sessions, in order to make them safe across fork().
 *
 * A child closes its copies of the sockets, which would keep a killed parent attached. It also gets
 * private copies of the batches in hand, as the daemon reuses their memory once the parent has
 * released them. The parent makes those copies, since it might release before the child runs. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *sessions;

static struct copy {
    struct copy *next;
    void *original, *pages;
    size_t bytes;
} * copies;

void sessions_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sessions_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void sessions_add(struct session *session)
{
    session->next = sessions;
    sessions = session;
}

void sessions_remove(const struct session *session)
{
    struct session **link = &sessions;
    while (*link != session)
        link = &(*link)->next;
    *link = session->next;
}

int echod_memory_is_mapped(uint64_t id)
{
    bool mapped = false;
    sessions_lock();
    for (const struct session *session = sessions; session && !mapped; session = session->next) {
        mapped = session->ring.id == id;
        for (size_t i = 0; i < session->segment_count; i++)
            mapped |= session->segments[i].memory.id == id;
    }
    sessions_unlock();
    return mapped;
}

/* Without memory for a copy, the child is better off without the pages than with changing ones. */
static void copy_pages(const void *start, size_t bytes)
{
    size_t before = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    struct copy *copy = malloc(sizeof *copy);
    if (!copy)
        return;
    *copy = (struct copy){ copies, (char *)start - before, NULL, before + bytes };
    copy->pages = mmap(NULL, copy->bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    /* Whole pages, as a neighbour that shares one may be in hand too. */
    copy->bytes += -copy->bytes % (size_t)sysconf(_SC_PAGESIZE);
    if (copy->pages != MAP_FAILED)
        memcpy(copy->pages, copy->original, copy->bytes);
    copies = copy;
}

static bool lies_in_a_segment(const struct session *session, const void *row, size_t bytes)
{
    for (size_t i = 0; i < session->segment_count; i++) {
        const struct echod_memory *memory = &session->segments[i].memory;
        size_t offset = (uintptr_t)row - (uintptr_t)memory->start;
        if (offset < memory->bytes && bytes <= memory->bytes - offset)
            return true;
    }
    return false;
}

static void copy_batch(const struct session *session, uint32_t slot)
{
    const struct welcome_message *layout = &session->welcome;
    const struct echod_batch *batch = &session->batches[slot];
    copy_pages((char *)session->ring.start + slot * layout->slot_bytes, layout->slot_bytes);
    for (size_t i = 0; i < (size_t)layout->field_count * layout->batch_size; i++)
        if (lies_in_a_segment(session, batch->rows[i], batch->lengths[i]))
            copy_pages(batch->rows[i], batch->lengths[i]);
}

static void before_fork(void)
{
    sessions_lock();
    for (const struct session *session = sessions; session; session = session->next)
        for (uint32_t slot = 0; session->fd >= 0 && slot < WIRE_MAX_SLOTS; slot++)
            if (session->batches[slot].held)
                copy_batch(session, slot);
}

static void finish_copies(bool is_child)
{
    for (struct copy *copy; (copy = copies); free(copy)) {
        copies = copy->next;
        if (copy->pages == MAP_FAILED) {
            if (is_child)
                mprotect(copy->original, copy->bytes, PROT_NONE);
        } else if (is_child) {
            mremap(copy->pages, copy->bytes, copy->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                   copy->original);
        } else {
            munmap(copy->pages, copy->bytes);
        }
    }
}

static void in_parent(void)
{
    finish_copies(false);
    sessions_unlock();
}

static void in_child(void)
{
    finish_copies(true);
    for (struct session *session = sessions; session; session = session->next)
        close_if_open(&session->fd);
    sessions_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}
