/* The cache's folder, which all of one user's daemons may share. A file in it is charged at its
 * full length from the moment it is made, under a lock on the folder. Room is made only at the cost
 * of files that no running stream has leased, so data that doesn't fit keeps a fixed part. Any
 * thread may call these. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

struct cache_name {
    uint8_t bytes[16];
};

/* Before any thread starts. A `most_bytes` of 0 takes half of what the disk has free. */
int cache_start(const char *path, uint64_t most_bytes, struct error *err);
bool cache_is_on(void);
/* Both are 0 without a cache. The first is as this process last saw it. */
uint64_t cache_used_bytes(void);
uint64_t cache_most_bytes(void);
bool cache_has_room(uint64_t bytes);
bool cache_has(const struct cache_name *name);

/* Returns a descriptor, or -1. */
int cache_folder_open(const struct cache_name *name);
/* The next three are called between these two. The first returns a descriptor, or -1. */
int cache_folder_lock(void);
void cache_folder_unlock(int lock);
void cache_folder_remove(int lock, const struct cache_name *name);
/* Makes room for up to `bytes`, and returns how much there is. */
uint64_t cache_folder_make_room(int lock, uint64_t bytes);
/* Returns a descriptor for a new file of zeros, or -1. */
int cache_folder_create(int lock, const struct cache_name *name, uint64_t bytes);
/* Logs the first failure to write. */
void cache_folder_complain(int code);

/* Protects the names until the descriptor is closed, or has not been renewed for an hour. Returns
 * -1 on failure. */
int cache_lease_take(const struct cache_name *names, size_t count);
void cache_lease_renew(int lease);
