#include "io/storage/remote/account.h"

#include <string.h>

#include "base/random.h"
#include "base/text.h"

/* These go together: a job's profile mustn't lose to the keys of whoever started the daemon. */
static const char *const identity[] = { "AWS_ACCESS_KEY_ID",
                                        "AWS_SECRET_ACCESS_KEY",
                                        "AWS_SESSION_TOKEN",
                                        "AWS_PROFILE",
                                        "AWS_DEFAULT_PROFILE",
                                        "AWS_ROLE_ARN",
                                        "AWS_WEB_IDENTITY_TOKEN_FILE",
                                        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                                        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                                        "AWS_NO_SIGN_REQUEST",
                                        NULL };
static const char *const plain_keys[] = { "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                                          "AWS_SESSION_TOKEN", "HF_TOKEN", NULL };
static const char *const endpoints[] = { "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "HF_ENDPOINT",
                                         NULL };

/* `variable` is a name, perhaps with its value. */
static bool is_among(const char *variable, const char *const *names)
{
    size_t length = strcspn(variable, "=");
    for (; *names; names++)
        if (strlen(*names) == length && !strncmp(variable, *names, length))
            return true;
    return false;
}

static const char *find(const struct strings *variables, const char *name)
{
    size_t length = strcspn(name, "=");
    for (size_t i = 0; i < variables->count; i++)
        if (!strncmp(variables->items[i], name, length) && variables->items[i][length] == '=')
            return variables->items[i] + length + 1;
    return NULL;
}

/* Keys that are meant for another server than the daemon's mustn't be used with that one. */
static bool meant_for_another_server(const struct strings *variables, const char *key)
{
    for (const char *const *name = endpoints; *name; name++) {
        const char *theirs = find(variables, *name), *ours = getenv(*name);
        if (**name == *key && theirs && (!ours || strcmp(theirs, ours) != 0))
            return true;
    }
    return false;
}

struct account *account_new(const struct strings *headers, const struct strings *allow,
                            const struct strings *variables)
{
    struct account *account = calloc(1, sizeof *account);
    if (!account)
        return NULL;
    account->headers = headers;
    account->allow = allow;
    pthread_mutex_init(&account->notes_lock, NULL);
    pthread_mutex_init(&account->keys_lock, NULL);
    for (size_t i = 0; variables && i < variables->count; i++) {
        const char *variable = variables->items[i];
        if (allow &&
            (!is_among(variable, plain_keys) || meant_for_another_server(variables, variable)))
            continue;
        account->own_identity |= is_among(variable, identity);
        if (!strings_add(&account->variables, variable)) {
            account_free(account);
            return NULL;
        }
    }
    return account;
}

void account_free(struct account *account)
{
    if (!account)
        return;
    for (size_t i = 0; i < account->notes.capacity; i++)
        free(account->notes.slots[i].value);
    map_free(&account->notes);
    strings_free(&account->variables);
    pthread_mutex_destroy(&account->notes_lock);
    pthread_mutex_destroy(&account->keys_lock);
    explicit_bzero(&account->keys, sizeof account->keys);
    free(account);
}

uint64_t account_hash(const struct account *account)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < account->variables.count; i++)
        hash += random_key_text(0, account->variables.items[i]);
    return hash;
}

static bool hides(const struct account *account, const char *variable)
{
    /* The daemon's endpoint for S3 would otherwise beat the job's general one. */
    bool outranked =
        text_begins(variable, "AWS_ENDPOINT_URL_") && find(&account->variables, "AWS_ENDPOINT_URL");
    bool another_scripts = account->variables.count && getenv("ECHOD_JOB_CREDENTIALS_ONLY") &&
                           (text_begins(variable, "AWS_") || text_begins(variable, "HF_") ||
                            text_begins(variable, "ECHOD_AWS_"));
    return outranked || another_scripts || (account->own_identity && is_among(variable, identity));
}

const char *account_variable(const struct account *account, const char *name)
{
    const char *value = find(&account->variables, name);
    if (!value && !hides(account, name))
        value = getenv(name);
    return value && *value ? value : NULL;
}

char **account_environment(const struct account *account)
{
    size_t inherited = 0, count = 0;
    while (environ[inherited])
        inherited++;
    char **all = calloc(inherited + account->variables.count + 1, sizeof *all);
    for (size_t i = 0; all && i < account->variables.count; i++)
        all[count++] = account->variables.items[i];
    for (size_t i = 0; all && i < inherited; i++)
        if (!find(&account->variables, environ[i]) && !hides(account, environ[i]))
            all[count++] = environ[i];
    return all;
}

static uint64_t key_of(const char *topic, const char *about)
{
    return random_key_text(random_key_text(0, topic), about);
}

void account_note(struct account *account, const char *topic, const char *about, const char *text)
{
    uint64_t key = key_of(topic, about);
    char *copy = text ? strdup(text) : NULL;
    pthread_mutex_lock(&account->notes_lock);
    char *old = map_get(&account->notes, key);
    if (old)
        map_remove(&account->notes, key);
    if (copy && !map_put(&account->notes, key, copy))
        free(copy);
    pthread_mutex_unlock(&account->notes_lock);
    free(old);
}

char *account_recall(struct account *account, const char *topic, const char *about)
{
    pthread_mutex_lock(&account->notes_lock);
    const char *text = map_get(&account->notes, key_of(topic, about));
    char *copy = text ? strdup(text) : NULL;
    pthread_mutex_unlock(&account->notes_lock);
    return copy;
}
