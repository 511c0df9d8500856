/* AWS's settings: the variables, over a profile of ~/.aws/config and ~/.aws/credentials. */
#pragma once
#include "base/error.h"
#include "io/storage/remote/account.h"

/* The profile that the variables choose, or null for the default. */
const char *aws_profile_name(const struct account *account);
/* Gives "key=value" lines, with nested keys as "s3.addressing_style". A profile that was named
 * must exist. The caller frees the list, also on failure. */
int aws_profile_read(const struct account *account, const char *name, struct strings *profile,
                     struct error *err);
/* Null where it is unset or empty. */
const char *aws_profile_get(const struct strings *profile, const char *key);

enum aws_setting { AWS_REGION, AWS_S3_ENDPOINT, AWS_STS_ENDPOINT, AWS_ADDRESSING, AWS_CA_BUNDLE };
/* Gives a new string, which is empty where nothing sets it. */
int aws_setting(struct account *account, enum aws_setting setting, char **value, struct error *err);
