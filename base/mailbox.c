#include "base/mailbox.h"

#include <sys/eventfd.h>

int mailbox_init(struct mailbox *mailbox, struct error *err)
{
    mailbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (mailbox->fd < 0)
        return fail(err, errno, "cannot make an eventfd: %m");
    pthread_mutex_init(&mailbox->lock, NULL);
    list_init(&mailbox->letters);
    return 0;
}

void mailbox_destroy(struct mailbox *mailbox)
{
    close(mailbox->fd);
    pthread_mutex_destroy(&mailbox->lock);
}

void mailbox_post(struct mailbox *mailbox, struct list *letters)
{
    if (list_empty(letters))
        return;
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = list_empty(&mailbox->letters);
    list_splice(&mailbox->letters, letters);
    pthread_mutex_unlock(&mailbox->lock);
    if (was_empty)
        eventfd_write(mailbox->fd, 1);
}

void mailbox_post_one(struct mailbox *mailbox, struct list *link)
{
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = list_empty(&mailbox->letters);
    list_append(&mailbox->letters, link);
    pthread_mutex_unlock(&mailbox->lock);
    if (was_empty)
        eventfd_write(mailbox->fd, 1);
}

void mailbox_collect(struct mailbox *mailbox, struct list *out)
{
    /* Cleared first: a post that comes after the splice must leave the descriptor readable. */
    eventfd_t ignored;
    eventfd_read(mailbox->fd, &ignored);
    pthread_mutex_lock(&mailbox->lock);
    list_splice(out, &mailbox->letters);
    pthread_mutex_unlock(&mailbox->lock);
}
