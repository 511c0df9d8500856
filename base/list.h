/* A circular, doubly linked list whose links live inside its elements. */
#pragma once
#include <stdbool.h>

#include "base/util.h"

struct list {
    struct list *previous, *next;
};

static inline void list_init(struct list *list)
{
    list->previous = list->next = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_append(struct list *list, struct list *link)
{
    link->previous = list->previous;
    link->next = list;
    list->previous->next = link;
    list->previous = link;
}

/* Leaves the link as an empty list, so removing it again is harmless. */
static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Moves all of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

static inline size_t list_length(const struct list *list)
{
    size_t length = 0;
    for (const struct list *link = list->next; link != list; link = link->next)
        length++;
    return length;
}

static inline void *list_element(const struct list *list, struct list *link, size_t offset)
{
    return link == list ? NULL : (char *)link - offset;
}

/* The first element, or null. */
#define LIST_FIRST(list, type, member)                                                             \
    ((type *)list_element(list, (list)->next, offsetof(type, member)))

/* Declares `element` and visits each one. The body may remove or free the current element. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are declarators */
#define LIST_EACH(type, element, list, member)                                                     \
    for (type * element, *element##_next = LIST_FIRST(list, type, member);                         \
         (element = element##_next) &&                                                             \
         (element##_next = list_element(list, element->member.next, offsetof(type, member)), 1);)
/* NOLINTEND(bugprone-macro-parentheses) */
