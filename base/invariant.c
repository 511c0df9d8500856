#include "base/invariant.h"

#include "base/log.h"

void invariant_failed(const char *file, int line, const char *condition)
{
    log_error("%s:%d: \"%s\" does not hold; this is a fault in echod", file, line, condition);
    abort();
}
