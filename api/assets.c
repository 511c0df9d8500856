#include "api/assets.h"

#include "base/text.h"

#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"api/dashboard/" file                       \
            "\"\n.byte 0\n.popsection");                                                           \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(dashboard_page, "index.html");
EMBED(dashboard_style, "dashboard.css");
EMBED(dashboard_script, "dashboard.js");

const char *asset_at(const char *path)
{
    return text_ends(path, ".css")  ? dashboard_style
           : text_ends(path, ".js") ? dashboard_script
                                    : dashboard_page;
}
