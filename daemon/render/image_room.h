/* Bounds the working memory of the large images that workers have in hand at one time. Any thread
 * may use it. */
#pragma once
#include <pthread.h>
#include <stddef.h>

struct image_room {
    size_t shared_bytes; /* for all of them together. One that needs more is worked on alone */
    /* The most for one image, on a stream of an administrator's and of any other user's. */
    size_t most_bytes, most_user_bytes;

    pthread_mutex_t lock;
    pthread_cond_t freed;
    size_t used_bytes;
    unsigned long next_ticket, served;
};

void image_room_init(struct image_room *room, size_t memory_bytes, size_t machine_bytes);
/* Waits for room, in the order of asking. */
void image_room_take(struct image_room *room, size_t bytes);
void image_room_return(struct image_room *room, size_t bytes);
