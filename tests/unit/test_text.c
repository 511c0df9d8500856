/* Patterns, names and sizes as users type them, and the map that keys items. */
#include <string.h>

#include "base/map.h"
#include "base/text.h"
#include "io/format/members.h"
#include "io/source/pattern.h"
#include "tests/unit/check.h"

static void braces_expand_as_in_webdataset(struct random *random)
{
    static const char *const cases[][2] = {
        { "a{1..3}", "a1 a2 a3 " },
        { "{08..11}", "08 09 10 11 " },
        { "{0..010..5}", "000 005 010 " },
        { "{0..10..5}", "0 5 10 " },
        { "{3..1}", "3 2 1 " },
        { "{a..c}", "a b c " },
        { "{x,y}-{0..1}", "x-0 x-1 y-0 y-1 " },
        { "{x,{1..2}y,}z", "xz 1yz 2yz z " },
        { "{plain}{1..2}", "{plain}1 {plain}2 " },
        { "{1..}", "{1..} " },
        { "a{0..3", NULL },
    };
    (void)random;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_STRINGS struct strings names = { 0 };
        struct error err;
        char joined[100] = "";
        int result = pattern_expand_braces(cases[i][0], &names, &err);
        for (size_t j = 0; j < names.count; j++)
            text_append(joined, sizeof joined, "%s ", names.items[j]);
        CHECK(cases[i][1] ? !strcmp(joined, cases[i][1]) : result < 0, "%s: %s", cases[i][0],
              joined);
    }
}

static void member_names_split_at_the_first_dot_of_the_base(struct random *random)
{
    static const char *const cases[][3] = {
        { "./d.1/a.seg.JPG", "./d.1/a", "seg.jpg" },
        { "A.Cls", "A", "cls" },
        { "d.1/README" },
        { "d/._a.jpg" },
        { "__meta__/a.json" },
    };
    (void)random;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *name = strdup(cases[i][0]);
        const char *extension = member_split_name(name);
        CHECK(cases[i][1]
                  ? extension && !strcmp(name, cases[i][1]) && !strcmp(extension, cases[i][2])
                  : !extension,
              "%s", cases[i][0]);
    }
}

static void sizes_take_the_usual_units(struct random *random)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = { { "512", 512 },     { "2k", 2048 },     { "1.5 GiB", 3 * 512 * MIB },
                  { "8MB", 8 * MIB }, { "1e3", 1000 },    { "", 0 },
                  { "-1", 0 },        { "8 bananas", 0 }, { "nan", 0 },
                  { "1,5G", 0 },      { "1e30", 0 } };
    (void)random;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t bytes = 0;
        bool valid = text_parse_size(cases[i].text, &bytes);
        CHECK(valid == (cases[i].bytes > 0) && bytes == cases[i].bytes, "%s", cases[i].text);
    }
}

static void any_bytes_escape_to_one_line_of_utf8(struct random *random)
{
    char raw[40] = "", escaped[60];
    for (size_t i = 0; i + 1 < sizeof raw; i++)
        raw[i] = (char)pick(random, 1, 255);
    size_t room = pick(random, 1, sizeof escaped);
    text_escape(escaped, room, raw);
    CHECK(strlen(escaped) < room && text_is_utf8((uint8_t *)escaped, strlen(escaped)) &&
              !strpbrk(escaped, "\n\r\x1b"),
          "%s", escaped);
    text_escape(escaped, sizeof escaped, "caf\xc3\xa9\n\xed\xa0\x80\xe9");
    CHECK(!strcmp(escaped, "caf\xc3\xa9\\x0a\\xed\\xa0\\x80\\xe9"), "%s", escaped);
}

static void the_map_agrees_with_an_array(struct random *random)
{
    enum { KEYS = 300 };
    struct map map = { 0 };
    bool present[KEYS] = { false };
    for (unsigned turn = 0; turn < 5000; turn++) {
        unsigned key = pick(random, 0, KEYS - 1);
        CHECK(map_get(&map, key) == (present[key] ? &present[key] : NULL), "key %u", key);
        if (present[key])
            map_remove(&map, key);
        else
            CHECK(map_put(&map, key, &present[key]), "out of memory");
        present[key] = !present[key];
    }
    map_free(&map);
}

int main(void)
{
    RUN(braces_expand_as_in_webdataset, 1);
    RUN(member_names_split_at_the_first_dot_of_the_base, 1);
    RUN(sizes_take_the_usual_units, 1);
    RUN(any_bytes_escape_to_one_line_of_utf8, 2000);
    RUN(the_map_agrees_with_an_array, 10);
    return 0;
}
