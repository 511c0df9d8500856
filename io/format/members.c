#include "io/format/members.h"

#include <inttypes.h>

#include "base/random.h"
#include "base/text.h"

static const char *without_dot_slash(const char *name)
{
    while (text_begins(name, "./"))
        name += 2;
    return name;
}

static bool is_metadata(const char *name)
{
    size_t length = strcspn(name, "/");
    return length >= 4 && !strncmp(name, "__", 2) && !strncmp(name + length - 2, "__", 2);
}

static bool is_in_hidden_folder(const char *name)
{
    for (const char *slash; (slash = strchr(name, '/')); name = slash + 1)
        if ((*name == '.' && name + strspn(name, ".") < slash) || text_begins(name, "__MACOSX/"))
            return true;
    return false;
}

const char *member_split_name(char *name)
{
    char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name, *dot = strchr(base, '.');
    /* A leading dot marks hidden files, such as those that macOS adds. */
    if (!dot || dot == base || is_metadata(without_dot_slash(name)) || is_in_hidden_folder(name))
        return NULL;
    *dot = '\0';
    for (char *at = dot + 1; *at; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    return dot + 1;
}

uint32_t member_sign(uint32_t signature, const char *key, const char *extension, uint64_t size)
{
    return (uint32_t)random_key_text(
        random_key_text(random_key(signature, size), without_dot_slash(key)), extension);
}

/* Extensions beyond a shard's first 64 get no bit, and so never count as repeated. */
static uint64_t extension_bit(struct member_walk *walk)
{
    uint64_t hash = random_key_text(0, walk->extension);
    unsigned at = 0;
    while (at < walk->extension_count && walk->extensions[at] != hash)
        at++;
    if (at == MAX_MEMBERS)
        return 0;
    walk->extensions[at] = hash;
    walk->extension_count += at == walk->extension_count;
    return UINT64_C(1) << at;
}

/* A key that comes again with an extension that it had is a new sample, as in WebDataset. */
static int assign(struct member_walk *walk, struct error *err)
{
    uint64_t key = random_key_text(0, without_dot_slash(walk->member.name)),
             bit = extension_bit(walk);
    bool adjacent = walk->samples && key == walk->key_hash;
    uint64_t known = adjacent ? walk->sample + 1 : (uintptr_t)map_get(&walk->by_key, key);
    bool repeats = known && (walk->seen[known - 1] & bit);
    walk->begins_run = !adjacent;
    walk->run = adjacent ? walk->run : 0;
    walk->reclaims = repeats && adjacent;
    if (walk->run & bit)
        return fail(err, EBADMSG, "the sample %s has two .%s members; give each sample its own key",
                    walk->member.name, walk->extension);
    walk->apart = known && !repeats && (!adjacent || walk->apart);
    walk->key_hash = key;
    if (!known || repeats) {
        if (known) {
            notices_add(walk->notices,
                        "keys come again in a shard, and each time start a new sample", 1, "%s.%s",
                        walk->member.name, walk->extension);
            walk->seen[known - 1] &= ~walk->run;
            map_remove(&walk->by_key, key);
        }
        known = walk->samples + 1;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds numbers here */
        void *entry = (void *)(uintptr_t)known;
        if (!ARRAY_RESERVE(walk->seen, walk->seen_capacity, known) ||
            !map_put(&walk->by_key, key, entry))
            return fail_memory(err);
        walk->seen[walk->samples++] = walk->run;
    }
    walk->sample = known - 1;
    walk->seen[walk->sample] |= bit;
    walk->run |= bit;
    return 1;
}

int member_walk_next(struct member_walk *walk, struct window *window, struct error *err)
{
    int found;
    while ((found = tar_next(window, &walk->member, err)) >= 0) {
        notices_add(
            walk->notices,
            "links in tar files are skipped; pack with `tar --dereference --hard-dereference`",
            walk->member.links, "one before byte %" PRIu64, walk->member.start);
        if (!found)
            return tar_check_end(window, walk->member.end, err);
        walk->extension = member_split_name(walk->member.name);
        if (walk->extension)
            return assign(walk, err);
        if (is_in_hidden_folder(walk->member.name) && *text_base_name(walk->member.name) != '.')
            notices_add(walk->notices, "files in hidden folders are skipped", 1, "%s",
                        walk->member.name);
    }
    return found;
}

void member_walk_free(struct member_walk *walk)
{
    map_free(&walk->by_key);
    free(walk->seen);
}
