/* The dashboard's files, which are compiled in. */
#pragma once

const char *asset_at(const char *path);
