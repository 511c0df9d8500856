#include "daemon/render/image_room.h"

#include "base/util.h"

void image_room_init(struct image_room *room, size_t memory_bytes, size_t machine_bytes)
{
    *room = (struct image_room){ .shared_bytes = memory_bytes / 4,
                                 .most_bytes = MAX(memory_bytes, machine_bytes) / 2,
                                 .most_user_bytes = memory_bytes / 2,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .freed = PTHREAD_COND_INITIALIZER };
}

void image_room_take(struct image_room *room, size_t bytes)
{
    pthread_mutex_lock(&room->lock);
    for (unsigned long ticket = room->next_ticket++;
         ticket != room->served ||
         (room->used_bytes && room->used_bytes + bytes > room->shared_bytes);)
        pthread_cond_wait(&room->freed, &room->lock);
    room->used_bytes += bytes;
    room->served++;
    pthread_cond_broadcast(&room->freed);
    pthread_mutex_unlock(&room->lock);
}

void image_room_return(struct image_room *room, size_t bytes)
{
    pthread_mutex_lock(&room->lock);
    room->used_bytes -= bytes;
    pthread_cond_broadcast(&room->freed);
    pthread_mutex_unlock(&room->lock);
}
