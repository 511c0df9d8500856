/* One program for all targets. ECHOD_FUZZ names the one to run. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "config/json_text.h"
#include "config/stream_settings.h"
#include "tests/fuzz/targets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *wanted = getenv("ECHOD_FUZZ");
    REQUIRE(wanted);
#define RUN_TARGET(name)                                                                           \
    if (!strcmp(wanted, #name)) {                                                                  \
        fuzz_##name(data, size);                                                                   \
        return 0;                                                                                  \
    }
    FUZZ_TARGETS(RUN_TARGET)
    abort();
}

const char *fuzz_path(const char *name)
{
    static char path[PATH_MAX];
    REQUIRE(getcwd(path, sizeof path));
    text_append(path, sizeof path, "/%s", name);
    return path;
}

void fuzz_write(const char *name, const void *bytes, size_t length)
{
    AUTO_CLOSE int fd = open(name, O_WRONLY | O_CREAT, 0600);
    REQUIRE(file_write_all(fd, bytes, length) == 0 && ftruncate(fd, (off_t)length) == 0);
}

struct stream_config *fuzz_config(const char *text, size_t length)
{
    struct error err;
    struct stream_config *config = NULL;
    json_auto_t *object = NULL;
    if (json_text_parse(text, length, &object, &err) < 0 ||
        stream_settings_parse(object, fuzz_path(""), &config, &err) < 0) {
        REQUIRE(text_is_utf8((const uint8_t *)err.message, strlen(err.message)));
        return NULL;
    }
    return config;
}
