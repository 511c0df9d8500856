#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/copy.h"
#include "echo/store.h"
#include "tests/unit/check.h"

enum { BLOCKS = 64 };

static void release_checked(struct store_block **block, uint8_t mark)
{
    for (size_t at = 0; *block && at < (*block)->bytes; at += 64)
        CHECK((*block)->data[at] == mark, "two blocks overlap");
    store_block_release(block);
}

static void blocks_stay_apart_and_within_the_limit(struct random *random)
{
    struct store *store = store_new();
    struct store_block *blocks[BLOCKS] = { 0 };
    size_t limit = 0;
    for (unsigned turn = 0; turn < 600; turn++) {
        if (turn % 100 == 0) {
            limit = pick(random, 0, 12 * MIB);
            bool closing = store_set_limit(store, limit);
            for (unsigned i = 0; closing && i < BLOCKS; i++)
                if (blocks[i] && blocks[i]->segment->closing)
                    release_checked(&blocks[i], (uint8_t)i);
        }
        unsigned i = pick(random, 0, BLOCKS - 1);
        size_t bytes = pick(random, 0, 1U << pick(random, 4, 20));
        release_checked(&blocks[i], (uint8_t)i);
        blocks[i] = store_allocate(store, bytes);
        CHECK(store_usage(store).mapped_bytes <= limit, "over the limit");
        CHECK(!blocks[i] || (blocks[i]->bytes >= bytes && (uintptr_t)blocks[i]->data % 64 == 0),
              "size");
        for (size_t at = 0; blocks[i] && at < blocks[i]->bytes; at += 64)
            blocks[i]->data[at] = (uint8_t)i;
    }
    for (unsigned i = 0; i < BLOCKS; i++)
        release_checked(&blocks[i], (uint8_t)i);
    CHECK(!store_set_limit(store, 0) && !store_usage(store).mapped_bytes, "memory wasn't returned");
    store_free(store);
}

static void freed_neighbours_join(struct random *random)
{
    struct store *store = store_new();
    struct store_block *blocks[BLOCKS];
    store_set_limit(store, MIB);
    for (unsigned i = 0; i < BLOCKS; i++) {
        blocks[i] = store_allocate(store, MIB / BLOCKS);
        CHECK(blocks[i], "block %u was refused", i);
    }
    CHECK(!store_allocate(store, 1) && store_usage(store).refusals == 1, "the limit is ignored");
    for (unsigned i = 0, stride = pick(random, 0, BLOCKS) | 1; i < BLOCKS; i++)
        store_block_release(&blocks[i * stride % BLOCKS]);
    blocks[0] = store_allocate(store, MIB);
    CHECK(blocks[0], "the space stayed in pieces");
    store_block_release(&blocks[0]);
    store_free(store);
}

static void a_segment_cannot_be_written_through_its_descriptor(struct random *random)
{
    (void)random;
    struct store *store = store_new();
    store_set_limit(store, MIB);
    struct store_block *block = store_allocate(store, 1);
    CHECK(block, "refused");
    block->data[0] = 7;
    int fd = block->segment->fd;
    CHECK(pwrite(fd, "x", 1, 0) < 0 && ftruncate(fd, 0) < 0, "it was changed");
    CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) < 0,
          "a hole was made");
    CHECK(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED, "it was mapped for writing");
    uint8_t *seen = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(seen != MAP_FAILED && *seen == 7 && mprotect(seen, 1, PROT_WRITE) < 0, "not read-only");
    munmap(seen, 1);
    store_block_release(&block);
    store_free(store);
}

static void a_copy_out_is_a_memcpy_at_any_size_and_alignment(struct random *random)
{
    size_t bytes = pick(random, 0, 200000), from = pick(random, 0, 64), to = pick(random, 0, 64);
    size_t room = to + bytes + 64;
    AUTO_FREE uint8_t *source = allocate(from + bytes, 1);
    AUTO_FREE uint8_t *got = allocate(room, 1);
    AUTO_FREE uint8_t *expected = allocate(room, 1);
    for (size_t i = 0; i < bytes; i++)
        source[from + i] = (uint8_t)pick(random, 1, 255);
    copy_out(got + to, source + from, bytes);
    memcpy(expected + to, source + from, bytes);
    CHECK(!memcmp(got, expected, room), "%zu bytes from offset %zu to %zu", bytes, from, to);
}

int main(void)
{
    RUN(blocks_stay_apart_and_within_the_limit, 20);
    RUN(freed_neighbours_join, 10);
    RUN(a_segment_cannot_be_written_through_its_descriptor, 1);
    RUN(a_copy_out_is_a_memcpy_at_any_size_and_alignment, 100);
    return 0;
}
