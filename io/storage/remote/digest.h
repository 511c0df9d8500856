/* SHA-256 and its HMAC, through libcrypto. They return false when memory runs out. */
#pragma once
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { DIGEST_BYTES = 32, DIGEST_HEX_BYTES = 2 * DIGEST_BYTES + 1 };

/* A null `text` counts as a failed allocation. */
static inline bool digest_text(const char *text, uint8_t *out)
{
    return text && EVP_Digest(text, strlen(text), out, NULL, EVP_sha256(), NULL);
}

static inline bool digest_keyed(const void *key, size_t key_bytes, const char *text, uint8_t *out)
{
    return text &&
           HMAC(EVP_sha256(), key, (int)key_bytes, (const uint8_t *)text, strlen(text), out, NULL);
}

static inline void digest_hex(const uint8_t *bytes, size_t length, char *out)
{
    for (size_t i = 0; i < length; i++) {
        *out++ = "0123456789abcdef"[bytes[i] >> 4];
        *out++ = "0123456789abcdef"[bytes[i] & 15];
    }
    *out = '\0';
}
