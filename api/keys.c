#include "api/keys.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

enum { KEY_LENGTH = KEY_BYTES - 1 };

static int make_key(char *key, struct error *err)
{
    uint8_t bytes[KEY_LENGTH / 2];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return fail(err, errno, "cannot get random bytes: %m");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(key + 2 * i, 3, "%02x", bytes[i]);
    return 0;
}

int keys_init(struct keys *keys, const char *runtime_dir, struct error *err)
{
    struct stat status;
    *keys = (struct keys){ .lock = PTHREAD_MUTEX_INITIALIZER };
    AUTO_FREE char *path = text_format("%s/token", runtime_dir);
    if (!path)
        return fail_memory(err);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
        (status.st_mode & 0777) == 0600 && file_read_at(fd, keys->token, KEY_LENGTH, 0) == 0 &&
        strspn(keys->token, "0123456789abcdef") == KEY_LENGTH)
        return 0;
    TRY(make_key(keys->token, err));
    return file_replace(path, (struct iovec[]){ { keys->token, KEY_LENGTH }, { "\n", 1 } }, 2, err);
}

int keys_issue_ticket(struct keys *keys, uid_t user, char *key, struct error *err)
{
    int64_t now = now_ns();
    TRY(make_key(key, err));
    pthread_mutex_lock(&keys->lock);
    /* One for each user, so that nobody can push out another's. */
    struct ticket *chosen = keys->tickets;
    for (struct ticket *ticket = keys->tickets; ticket < keys->tickets + MAX_TICKETS; ticket++) {
        if (ticket->user == user && ticket->expires_at > now) {
            memcpy(key, (chosen = ticket)->key, KEY_BYTES);
            break;
        }
        chosen = ticket->expires_at < chosen->expires_at ? ticket : chosen;
    }
    *chosen = (struct ticket){ .user = user, .expires_at = now + TICKET_SECONDS * SECOND };
    memcpy(chosen->key, key, KEY_BYTES);
    pthread_mutex_unlock(&keys->lock);
    return 0;
}

/* In a time that doesn't depend on where they differ. */
static bool same_key(const char *a, const char *b)
{
    volatile unsigned difference = 0;
    for (size_t i = 0; i < KEY_LENGTH; i++)
        difference |= (unsigned char)(a[i] ^ b[i]);
    return !difference;
}

bool keys_identify(struct keys *keys, const char *authorization, struct caller *caller)
{
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;
    const char *key = authorization + strlen(scheme);
    key += strspn(key, " ");
    if (strcspn(key, " \t") != KEY_LENGTH || key[KEY_LENGTH + strspn(key + KEY_LENGTH, " \t")])
        return false;
    bool known = same_key(key, keys->token);
    uid_t user = geteuid();
    int64_t now = now_ns();
    pthread_mutex_lock(&keys->lock);
    for (const struct ticket *ticket = keys->tickets; ticket < keys->tickets + MAX_TICKETS;
         ticket++) {
        if (ticket->expires_at > now && same_key(key, ticket->key)) {
            known = true;
            user = ticket->user;
        }
    }
    pthread_mutex_unlock(&keys->lock);
    if (known)
        *caller = (struct caller){ user, caller_of_user(user).admin, false };
    return known;
}
