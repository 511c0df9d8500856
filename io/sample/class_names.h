/* Turns the names of classes into their numbers. Once made, a list doesn't change. */
#pragma once
#include "base/array.h"
#include "base/map.h"

/* A part of a longer text. */
struct span_of_text {
    const char *at;
    size_t length;
};

struct class_names {
    struct strings names;
    struct map numbers;
    bool numerals_are_names;  /* so "10" is looked up, and not taken as class 10 */
    bool lists_are_shares;    /* so "[0, 1]" is none of the first class and all of the second */
    struct class_names *next; /* for its owner */
};

/* Returns null when memory runs out. */
struct class_names *class_names_new(const struct strings *names);
/* Frees those that follow it too. */
void class_names_free(struct class_names *classes);
/* Returns the number, or -1. */
int64_t class_names_find(const struct class_names *classes, struct span_of_text name);
/* Appends a name unless it is there. Returns false when memory runs out. */
bool class_names_add(struct class_names *classes, struct span_of_text name);

struct span_of_text span_trimmed(const char *text, size_t length);

/* Goes through the names in "a|b", in lines, or in "['a', 'b']" as Python and JSON write it. */
struct name_list {
    const char *at, *end;
    char separator;
    bool bracketed;
};

/* The one of "|;," and space that parts a text's names, or a line feed if it has none. */
char name_list_separator(struct span_of_text text);
struct name_list name_list_of(struct span_of_text text, char separator);
bool name_list_next(struct name_list *list, struct span_of_text *name);
