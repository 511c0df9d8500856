#include "io/storage/remote/xml.h"

#include <expat.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

struct walk {
    XML_Parser parser;
    xml_visitor *visit;
    void *argument;
    size_t length;
    char text[16 * KIB];
};

static void on_start(void *argument, const char *name, const char **attributes)
{
    (void)name, (void)attributes;
    ((struct walk *)argument)->length = 0;
}

static void on_text(void *argument, const char *text, int length)
{
    struct walk *walk = argument;
    size_t kept = MIN((size_t)length, sizeof walk->text - 1 - walk->length);
    memcpy(walk->text + walk->length, text, kept);
    walk->length += kept;
}

static void on_end(void *argument, const char *name)
{
    struct walk *walk = argument;
    walk->text[walk->length] = '\0';
    walk->length = 0;
    if (!walk->visit(walk->argument, name, walk->text))
        XML_StopParser(walk->parser, XML_FALSE);
}

bool xml_walk(const char *text, xml_visitor *visit, void *argument)
{
    struct walk walk = { .parser = XML_ParserCreate(NULL), .visit = visit, .argument = argument };
    if (!walk.parser)
        return false;
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_start, on_end);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    bool whole = XML_Parse(walk.parser, text, (int)strlen(text), XML_TRUE) == XML_STATUS_OK;
    XML_ParserFree(walk.parser);
    return whole;
}

struct search {
    const char *name;
    char *out;
    size_t out_bytes;
};

static bool look_for(void *argument, const char *name, const char *text)
{
    const struct search *search = argument;
    if (strcmp(name, search->name) != 0)
        return true;
    snprintf(search->out, search->out_bytes, "%s", text);
    return false;
}

void xml_find(const char *text, const char *name, char *out, size_t out_bytes)
{
    *out = '\0';
    xml_walk(text, look_for, &(struct search){ name, out, out_bytes });
}
