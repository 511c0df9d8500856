#include "io/storage/remote/aws_profile.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

#define MAX_FILE_BYTES (16 * MIB)

static const struct {
    const char *variables[2], *keys[2], *fallback;
} settings[] = {
    [AWS_REGION] = { { "AWS_REGION", "AWS_DEFAULT_REGION" }, { "region" }, "us-east-1" },
    [AWS_S3_ENDPOINT] = { { "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL" },
                          { "s3.endpoint_url", "endpoint_url" },
                          "" },
    [AWS_STS_ENDPOINT] = { { "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL" },
                           { "sts.endpoint_url", "endpoint_url" },
                           "" },
    [AWS_ADDRESSING] = { { "AWS_S3_ADDRESSING_STYLE" }, { "s3.addressing_style" }, "auto" },
    [AWS_CA_BUNDLE] = { { "AWS_CA_BUNDLE" }, { "ca_bundle" }, "" },
};

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

/* `header` is what stands between the brackets: the kind, if it has one, and the name. */
static bool is_section(char *header, const char *kind, const char *name)
{
    header = trim(header);
    if (!*kind || (!strcmp(kind, "profile") && !strcmp(header, "default")))
        return !strcmp(header, name);
    if (!text_begins(header, kind) || !isblank((unsigned char)header[strlen(kind)]))
        return false;
    header = trim(header + strlen(kind));
    if (*header == '"' || *header == '\'') {
        header[strlen(header) - 1] = '\0';
        header++;
    }
    return !strcmp(header, name);
}

/* Returns whether the section is there, or -ENOMEM. */
static int take_section(char *text, const char *kind, const char *name, struct strings *profile)
{
    bool inside = false, found = false;
    const char *parent = NULL;
    size_t parent_indent = 0;
    text += text_begins(text, "\xef\xbb\xbf") ? 3 : 0;
    for (char *line; (line = strsep(&text, "\n"));) {
        size_t indent = strspn(line, " \t");
        line = trim(line);
        if (*line == '[') {
            line[strcspn(line, "]")] = '\0';
            found |= inside = is_section(line + 1, kind, name);
            parent = NULL;
            continue;
        }
        char *value = strpbrk(line, "=:");
        if (!inside || !value || *line == '#' || *line == ';')
            continue;
        *value = '\0';
        value = trim(value + 1);
        for (char *at = line = trim(line); *at; at++)
            *at = (char)tolower((unsigned char)*at);
        bool nested = parent && indent > parent_indent;
        if (!strings_take(profile, text_format("%s%s%s=%s", nested ? parent : "", nested ? "." : "",
                                               line, value)))
            return -ENOMEM;
        if (!nested) {
            parent = *value ? NULL : line;
            parent_indent = indent;
        }
    }
    return found;
}

static int read_section(const struct account *account, bool config, const char *kind,
                        const char *name, struct strings *profile, struct error *err)
{
    const char *home = account_variable(account, "HOME"),
               *given = account_variable(account, config ? "AWS_CONFIG_FILE"
                                                         : "AWS_SHARED_CREDENTIALS_FILE");
    given = given ? given : config ? "~/.aws/config" : "~/.aws/credentials";
    AUTO_FREE char *path =
                       *given == '~' && home ? text_format("%s%s", home, given + 1) : strdup(given),
                   *text = NULL;
    if (!path)
        return fail_memory(err);
    size_t length;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES
                   ? 0
                   : fail(err, EIO, "%s: %s", path, strerror(errno));
    if (file_read_all(fd, MAX_FILE_BYTES, &text, &length, err) < 0)
        return fail(err, EIO, "%s: %s", path, err->message);
    int found = take_section(text, kind, name, profile);
    explicit_bzero(text, length);
    return found < 0 ? fail_memory(err) : found;
}

const char *aws_profile_name(const struct account *account)
{
    const char *name = account_variable(account, "AWS_PROFILE");
    return name ? name : account_variable(account, "AWS_DEFAULT_PROFILE");
}

int aws_profile_read(const struct account *account, const char *name, struct strings *profile,
                     struct error *err)
{
    name = name ? name : "default";
    int configured = read_section(account, true, "profile", name, profile, err);
    TRY(configured);
    int keyed = read_section(account, false, "", name, profile, err);
    TRY(keyed);
    if (!configured && !keyed && strcmp(name, "default") != 0)
        return fail(err, EIO,
                    "the AWS profile \"%s\" is in neither the config file nor the credentials "
                    "file; check AWS_PROFILE",
                    name);
    const char *services = aws_profile_get(profile, "services");
    return services ? MIN(read_section(account, true, "services", services, profile, err), 0) : 0;
}

const char *aws_profile_get(const struct strings *profile, const char *key)
{
    size_t length = strlen(key);
    for (size_t i = profile->count; i--;)
        if (!strncmp(profile->items[i], key, length) && profile->items[i][length] == '=')
            return profile->items[i][length + 1] ? profile->items[i] + length + 1 : NULL;
    return NULL;
}

int aws_setting(struct account *account, enum aws_setting setting, char **value, struct error *err)
{
    const char *const *variables = settings[setting].variables, *const *keys =
                                                                    settings[setting].keys;
    if ((*value = account_recall(account, "setting", variables[0])))
        return 0;
    AUTO_STRINGS struct strings profile = { 0 };
    const char *found = NULL;
    for (size_t i = 0; !found && i < 2 && variables[i]; i++)
        found = account_variable(account, variables[i]);
    /* Keys in variables need no profile, so one that is missing doesn't stop them. */
    if (!found && aws_profile_read(account, aws_profile_name(account), &profile, err) < 0 &&
        (err->code == ENOMEM || !account_variable(account, "AWS_ACCESS_KEY_ID")))
        return error_result(err);
    for (size_t i = 0; !found && i < 2 && keys[i]; i++)
        found = aws_profile_get(&profile, keys[i]);
    *value = strdup(found ? found : settings[setting].fallback);
    account_note(account, "setting", variables[0], *value);
    return *value ? 0 : fail_memory(err);
}
