/* Who asks for something, and with what rights. */
#pragma once
#include <stdbool.h>
#include <unistd.h>

struct caller {
    uid_t user;
    bool admin;      /* may change, attach to and preview any stream */
    bool any_source; /* isn't held to the allow list */
};

/* The rights of a user who comes over a unix socket. */
static inline struct caller caller_of_user(uid_t user)
{
    bool trusted = user == 0 || user == geteuid();
    return (struct caller){ user, trusted, trusted };
}

/* How much a caller may hold of something that can't be taken back, where `left` is what the other
 * users have left of it. With half, there is always some for the next user. */
static inline size_t caller_share(const struct caller *caller, size_t left)
{
    return caller->admin ? left : left / 2;
}
