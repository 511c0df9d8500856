#include "io/sample/class_names.h"

#include <string.h>

#include "base/random.h"
#include "base/util.h"

static uint64_t hash_of(struct span_of_text name)
{
    uint64_t hash = name.length;
    for (size_t at = 0; at < name.length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, name.at + at, MIN(sizeof word, name.length - at));
        hash = random_key(hash, word);
    }
    return hash;
}

int64_t class_names_find(const struct class_names *classes, struct span_of_text name)
{
    size_t number = (uintptr_t)map_get(&classes->numbers, hash_of(name));
    const char *known = number ? classes->names.items[number - 1] : NULL;
    return known && strlen(known) == name.length && !memcmp(known, name.at, name.length)
               ? (int64_t)number - 1
               : -1;
}

static bool append(struct class_names *classes, struct span_of_text name)
{
    uint64_t hash = hash_of(name);
    if (!strings_take(&classes->names, strndup(name.at, name.length)))
        return false;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds numbers here */
    void *number = (void *)(uintptr_t)classes->names.count;
    return map_get(&classes->numbers, hash) || map_put(&classes->numbers, hash, number);
}

bool class_names_add(struct class_names *classes, struct span_of_text name)
{
    return class_names_find(classes, name) >= 0 || append(classes, name);
}

struct class_names *class_names_new(const struct strings *names)
{
    struct class_names *classes = calloc(1, sizeof *classes);
    for (size_t i = 0; classes && i < names->count; i++) {
        if (!append(classes, (struct span_of_text){ names->items[i], strlen(names->items[i]) })) {
            class_names_free(classes);
            return NULL;
        }
    }
    return classes;
}

void class_names_free(struct class_names *classes)
{
    for (struct class_names *next; classes; classes = next) {
        next = classes->next;
        strings_free(&classes->names);
        map_free(&classes->numbers);
        free(classes);
    }
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct span_of_text span_trimmed(const char *text, size_t length)
{
    for (; length && is_space(*text); length--)
        text++;
    while (length && is_space(text[length - 1]))
        length--;
    return (struct span_of_text){ text, length };
}

char name_list_separator(struct span_of_text text)
{
    const char *separator = "\n|;, ";
    while (*separator && !memchr(text.at, *separator, text.length))
        separator++;
    return *(*separator ? separator : "\n");
}

struct name_list name_list_of(struct span_of_text text, char separator)
{
    text = span_trimmed(text.at, text.length);
    if (text.length < 2 || text.at[0] != '[' || text.at[text.length - 1] != ']')
        return (struct name_list){ text.at, text.at + text.length, separator, false };
    /* NumPy prints its arrays with spaces alone. */
    return (struct name_list){ text.at + 1, text.at + text.length - 1,
                               memchr(text.at, ',', text.length) ? ',' : ' ', true };
}

bool name_list_next(struct name_list *list, struct span_of_text *name)
{
    while (list->at < list->end && (is_space(*list->at) || *list->at == list->separator ||
                                    (list->bracketed && *list->at == ',')))
        list->at++;
    if (list->at == list->end)
        return false;
    const char *start = list->at;
    const char *quote = list->bracketed && (*start == '\'' || *start == '"')
                            ? memchr(start + 1, *start, (size_t)(list->end - start - 1))
                            : NULL;
    if (quote) {
        *name = span_trimmed(start + 1, (size_t)(quote - start - 1));
        list->at = quote + 1;
        return true;
    }
    while (list->at < list->end && *list->at != list->separator && *list->at != '\n')
        list->at++;
    *name = span_trimmed(start, (size_t)(list->at - start));
    return true;
}
