/* Reads the small XML replies of S3 and STS, through Expat. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Gets each element as it ends, with the text of one that has no children. Returning false stops.
 */
typedef bool xml_visitor(void *argument, const char *name, const char *text);

/* Returns whether the whole text is XML, and was visited. */
bool xml_walk(const char *text, xml_visitor *visit, void *argument);
/* Copies the text of the first element of that name, or else an empty string. */
void xml_find(const char *text, const char *name, char *out, size_t out_bytes);
