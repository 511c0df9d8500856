/* Growth of heap arrays. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Makes room for `count` elements. On failure the array stays as it was. */
#define ARRAY_RESERVE(array, capacity, count)                                                      \
    array_reserve(&(array), &(capacity), count, sizeof *(array))

bool array_reserve(void *array_variable, size_t *capacity, size_t count, size_t element_bytes);

/* A list of strings that owns them. */
struct strings {
    char **items;
    size_t count, capacity;
};

/* Takes over `text`. A null `text` counts as a failed allocation. */
bool strings_take(struct strings *list, char *text);
bool strings_add(struct strings *list, const char *text);
bool strings_add_all(struct strings *list, const struct strings *more);
/* Orders by byte, which for UTF-8 is by code point. */
void strings_sort(struct strings *list);
void strings_free(struct strings *list);

#define AUTO_STRINGS __attribute__((cleanup(strings_free)))

/* Reusable working memory, 64-byte aligned. A zeroed scratch is empty. */
struct scratch {
    void *data;
    size_t capacity;
    unsigned oversized_uses; /* in a row */
};

/* Returns at least `bytes` bytes of no particular content, or null. */
void *scratch_get(struct scratch *scratch, size_t bytes);
/* Frees the memory if there is more than `keep_bytes`, so one huge image leaves no trace. */
void scratch_trim(struct scratch *scratch, size_t keep_bytes);
